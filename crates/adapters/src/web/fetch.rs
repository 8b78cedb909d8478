//! Downloads a page through the address guard, and extracts its text.

use std::time::Duration;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_net as net;
use ghostswarm_net::address;
use ghostswarm_protocol::{
    excerpt,
    ports::{Hyperlink, InputFile, Page, PageReader, WebError},
};
use reqwest::{
    Method, Response, Url,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, LOCATION},
};
use tokio::time::timeout;

use super::{
    extract::{self, Format},
    guard::{self, Guard},
};
use crate::documents::error::ReadError;

const MAX_DOWNLOAD_BYTES: usize = 16 << 20;
const MAX_LINK_BYTES: usize = 4096;
const MAX_REDIRECTS: usize = 10;
/// The time limit for a whole fetch: each redirect, the download, the wait for a parser and the
/// parsing.
const TIME_LIMIT: Duration = Duration::from_secs(45);
const MAX_HEADER_CHARS: usize = 200;
const ACCEPTED: &str = "text/html, application/xhtml+xml, application/pdf, text/*, */*;q=0.5";

pub struct Fetcher {
    guard: Guard,
    time_limit: Duration,
}

impl Fetcher {
    pub fn new(allowed_hosts: Vec<String>) -> Self {
        Self { guard: Guard::new(&allowed_hosts), time_limit: TIME_LIMIT }
    }

    async fn read(&self, url: &str) -> Result<Page, String> {
        let url = Url::parse(url.trim()).map_err(|why| {
            format!("that is not a URL ({why}); write it like https://example.com/page")
        })?;
        let (mut url, response) = self.follow_redirects(url).await?;
        let host = address(&url);
        let unreadable = |why: ReadError| format!("the page at {host} {why}");
        if !response.status().is_success() {
            return Err(format!("{host} answered {}", response.status()));
        }
        let compression = header(&response, CONTENT_ENCODING).to_lowercase();
        if matches!(
            compression.as_str(),
            "gzip" | "x-gzip" | "deflate" | "br" | "zstd" | "compress"
        ) {
            return Err(unreadable(ReadError::Unsupported(format!(
                "compressed with {compression}"
            ))));
        }
        // Refuse an unsupported type, such as a video, before it is downloaded.
        let content_type = header(&response, CONTENT_TYPE);
        Format::declared(&content_type).map_err(unreadable)?;
        let (bytes, cut) = net::read_at_most(response, MAX_DOWNLOAD_BYTES)
            .await
            .map_err(|error| format!("{host} broke off the download: {}", net::cause(error)))?;
        let name = url.path_segments().and_then(|mut names| names.next_back());
        let name = excerpt(name.unwrap_or_default(), MAX_HEADER_CHARS);
        let file = InputFile { name, content_type, encoding: None, bytes };
        // A document's index is at its end, so its start alone is of no use.
        if Format::of(&file).map_err(unreadable)? == Format::Document && cut {
            let most = MAX_DOWNLOAD_BYTES >> 20;
            return Err(format!("the document at {host} is larger than the limit of {most} MB"));
        }
        let document = extract::read(file).await.map_err(unreadable)?;
        // These fail only for a URL that has no host.
        let _ = (url.set_username(""), url.set_password(None));
        let truncated = cut || document.truncated;
        let base = url.join(&document.base).unwrap_or_else(|_| url.clone());
        let absolute = |Hyperlink { text, url }| {
            let url =
                base.join(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            (url.as_str().len() <= MAX_LINK_BYTES).then(|| Hyperlink { text, url: url.into() })
        };
        let links = document.links.into_iter().filter_map(absolute).collect();
        Ok(Page { url: url.into(), title: document.title, text: document.text, links, truncated })
    }

    /// Follows redirects here instead of in the client, so that the guard checks each one.
    async fn follow_redirects(&self, mut url: Url) -> Result<(Url, Response), String> {
        for hop in 0..=MAX_REDIRECTS {
            let response = self.get(&url).await.map_err(|why| match hop {
                0 => why,
                _ => format!("after a redirect, {why}"),
            })?;
            let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(LOCATION).filter(|_| redirects) else {
                return Ok((url, response));
            };
            url = url
                .join(&String::from_utf8_lossy(location.as_bytes()))
                .map_err(|why| format!("{} redirects to a bad URL: {why}", address(&url)))?;
        }
        Err(format!("the page redirects more than {MAX_REDIRECTS} times"))
    }

    async fn get(&self, url: &Url) -> Result<Response, String> {
        let request = self.guard.request(Method::GET, url).await?;
        let request = request.header(ACCEPT, ACCEPTED).header(ACCEPT_ENCODING, "identity");
        request.send().await.map_err(|error| guard::cause(url, error))
    }
}

fn header(response: &Response, name: HeaderName) -> String {
    let value = response.headers().get(name).and_then(|value| value.to_str().ok());
    excerpt(value.unwrap_or_default(), MAX_HEADER_CHARS)
}

impl PageReader for Fetcher {
    fn fetch<'a>(&'a self, url: &'a str) -> LocalBoxFuture<'a, Result<Page, WebError>> {
        let late = |_| Err(format!("the page was not read within {:?}", self.time_limit));
        async move {
            timeout(self.time_limit, self.read(url)).await.unwrap_or_else(late).map_err(WebError)
        }
        .boxed_local()
    }
}

/// Every URL here leads to a server of the test's own.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        documents::samples,
        web::scripted::{Site, response},
    };

    const TEXT: &str = "Content-Type: text/plain";

    async fn fetch(site: &Site, path: &str) -> Result<Page, String> {
        Fetcher::new(vec![site.host()]).fetch(&site.url(path)).await.map_err(|error| error.0)
    }

    #[actix::test]
    async fn a_moved_page_is_read_at_its_new_address_in_its_own_charset() {
        let page = b"<title>Caf\xe9</title><p>Th\xe9 \xa4 3";
        let site = Site::serve(vec![
            ("/old", response(301, "Location: new", "")),
            ("/new", response(200, "Content-Type: text/html; charset=iso-8859-15", page)),
        ])
        .await;
        let (title, text) = ("Café".into(), "Thé € 3".into());
        let expected =
            Page { url: site.url("/new"), title, text, links: Vec::new(), truncated: false };
        assert_eq!(fetch(&site, "/old").await, Ok(expected));
    }

    #[actix::test]
    async fn a_pdf_is_read_and_a_scanned_one_explained() {
        let pdf = |page| response(200, "Content-Type: application/pdf", samples::pdf(&[page]));
        let routes = vec![("/a", pdf(samples::words("Hello"))), ("/b", pdf(samples::page("")))];
        let site = Site::serve(routes).await;
        assert_eq!(fetch(&site, "/a").await.unwrap().text, "Hello");
        assert!(fetch(&site, "/b").await.unwrap_err().contains("scanned"));
    }

    #[actix::test]
    async fn loopback_is_refused_by_address_and_by_name_before_any_request() {
        let site = Site::serve(vec![("/", response(200, TEXT, "private"))]).await;
        for host in ["127.0.0.1", "localhost"] {
            let url = format!("http://{host}:{}/", site.port);
            let refusal = Fetcher::new(Vec::new()).fetch(&url).await.unwrap_err().0;
            assert!(
                refusal.starts_with(&format!("{host} is refused: it is a loopback")),
                "{refusal}"
            );
            assert!(refusal.contains("`web.allow_hosts`"));
        }
        assert!(site.requests().is_empty());
    }

    #[actix::test]
    async fn an_allowed_host_cannot_redirect_to_one_that_is_not() {
        let inner = Site::serve(vec![("/", response(200, TEXT, "private"))]).await;
        let to = |host| response(302, &format!("Location: http://{host}:{}/", inner.port), "");
        let outer = Site::serve(vec![("/a", to("127.0.0.1")), ("/b", to("localhost"))]).await;
        for path in ["/a", "/b"] {
            let refusal = fetch(&outer, path).await.unwrap_err();
            assert!(refusal.starts_with("after a redirect") && refusal.contains("web.allow_hosts"));
        }
        assert!(inner.requests().is_empty());
    }

    #[actix::test]
    async fn each_failure_names_its_cause() {
        let site = Site::serve(vec![
            ("/loop", response(307, "Location: /loop", "")),
            ("/gone", response(404, TEXT, "")),
            ("/film", response(200, "Content-Type: video/mp4", "")),
            ("/packed", response(200, "Content-Encoding: gzip", "")),
            ("/short", response(200, "Content-Length: 99", "only this")),
        ])
        .await;
        for (path, cause) in [
            ("/loop", "redirects more than 10 times"),
            ("/gone", "answered 404 Not Found"),
            ("/film", "is video/mp4, which cannot be read"),
            ("/packed", "compressed with gzip"),
            ("/short", "broke off the download"),
        ] {
            let error = fetch(&site, path).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(Fetcher::new(Vec::new()).fetch("bees").await.unwrap_err().0.contains("not a URL"));
    }

    #[actix::test]
    async fn past_the_limit_a_page_is_cut_and_a_pdf_refused() {
        let huge = |start: &str| [start.as_bytes(), &vec![b'a'; MAX_DOWNLOAD_BYTES]].concat();
        let site = Site::serve(vec![
            ("/text", response(200, TEXT, huge("Start"))),
            ("/pdf", response(200, TEXT, huge("%PDF-1.5"))),
        ])
        .await;
        let page = fetch(&site, "/text").await.unwrap();
        assert!(page.truncated && page.text.starts_with("Start"));
        assert!(fetch(&site, "/pdf").await.unwrap_err().contains("limit of 16 MB"));
    }

    #[actix::test]
    async fn a_server_that_never_answers_is_given_up_on() {
        let site = Site::serve(Vec::new()).await;
        let time_limit = Duration::from_millis(50);
        let fetcher = Fetcher { time_limit, ..Fetcher::new(vec![site.host()]) };
        assert!(fetcher.fetch(&site.url("/")).await.unwrap_err().0.contains("within 50ms"));
    }
}
