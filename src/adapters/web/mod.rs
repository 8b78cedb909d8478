//! Searching the web and reading its pages.

mod charset;
pub mod extract;
mod fetch;
pub mod guard;
mod html;
pub mod parser;
mod pdf;
#[cfg(test)]
mod samples;
#[cfg(test)]
mod scripted;
mod search;

pub use self::{
    fetch::Fetcher,
    search::{Provider, Search},
};

/// The first `limit` bytes of a body, and whether there were more.
async fn download(
    mut response: reqwest::Response,
    limit: usize,
) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        let room = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

/// Host and port. Unlike the whole URL, they hold no credentials.
fn address(url: &reqwest::Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}
