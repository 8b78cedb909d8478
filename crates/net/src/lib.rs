//! What every network client here shares: HTTP clients, server-sent events, URLs and secrets.

mod headers;
mod secret;
pub mod sse;

use std::{cell::OnceCell, error::Error, net::IpAddr, time::Duration};

use reqwest::{Client, ClientBuilder, Response, Url, redirect::Policy};

pub use self::{
    headers::{Headers, header_name},
    secret::Secret,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a client builder for requests to `url`. Loopback is never proxied, and plain HTTP to
/// loopback skips the system's certificates, which are slow to load.
pub fn builder(url: &Url) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("ghostswarm/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT);
    let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
    if is_loopback(url) && url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// Returns a client for `url` that follows no redirect. Each thread has its own clients, so that a
/// connection is served by the thread that uses it.
pub fn client(url: &Url) -> Result<Client, String> {
    thread_local!(static CLIENTS: [OnceCell<Result<Client, String>>; 3] = Default::default());
    let kind = if is_loopback(url) { 1 + usize::from(url.scheme() == "http") } else { 0 };
    CLIENTS.with(|clients| {
        clients[kind]
            .get_or_init(|| builder(url).redirect(Policy::none()).build().map_err(cause))
            .clone()
    })
}

/// Describes an error by its innermost cause. The URL is left out, because it may hold credentials.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Returns the first `limit` bytes of a body, and whether there were more.
pub async fn read_at_most(
    mut response: Response,
    limit: usize,
) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        let remaining = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(remaining)]);
        if chunk.len() > remaining {
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

/// Returns the host and port. Unlike the whole URL, they hold no credentials.
pub fn address(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

/// Returns the parts of a URL that may be a key: its user, its password and the values in its
/// query.
pub fn credentials(url: &Url) -> impl Iterator<Item = &str> {
    let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let values = pairs.filter(|(name, _)| !name.contains("version")).map(|(_, value)| value);
    values.chain(url.password()).chain([url.username()])
}

/// Returns the URL without its user, password, query and fragment, so that it is safe to print.
pub fn without_credentials(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + "://".len()));
    format!("{scheme}{}", rest.rsplit('@').next().unwrap_or_default())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Parses an `http` or `https` URL.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
