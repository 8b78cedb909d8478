//! Outgoing HTTP.

use std::{cell::OnceCell, error::Error, net::IpAddr, time::Duration};

use reqwest::{Client, ClientBuilder, Url, redirect::Policy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A builder for requests to `url`. Loopback is never proxied, and plain loopback needs none of
/// the system's certificates, which are slow to load.
pub fn builder(url: &Url) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("ghostswarm/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT);
    let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
    if is_loopback(url) && url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// A client for `url` that follows no redirect. Each thread has its own, so that a connection is
/// served by the thread that uses it.
pub fn client(url: &Url) -> Result<Client, String> {
    thread_local!(static CLIENTS: [OnceCell<Result<Client, String>>; 3] = Default::default());
    let kind = if is_loopback(url) { 1 + usize::from(url.scheme() == "http") } else { 0 };
    CLIENTS.with(|clients| {
        clients[kind]
            .get_or_init(|| builder(url).redirect(Policy::none()).build().map_err(cause))
            .clone()
    })
}

/// The innermost cause, and never the URL, which may hold credentials.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
