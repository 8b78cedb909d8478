//! The ports that search the web and read a page.

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub trait SearchEngine: Send + Sync {
    /// Returns at most `limit` hits, best first.
    fn search<'a>(
        &'a self,
        query: &'a str,
        limit: usize,
    ) -> LocalBoxFuture<'a, Result<Vec<Hit>, WebError>>;
}

pub trait PageReader: Send + Sync {
    fn fetch<'a>(&'a self, url: &'a str) -> LocalBoxFuture<'a, Result<Page, WebError>>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    pub title: String,
    pub url: String,
    /// An extract of the page, as plain text.
    pub snippet: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The final URL, after redirects.
    pub url: String,
    pub title: String,
    /// The page's main text, without markup or navigation.
    pub text: String,
    /// The links of an HTML page in order, including those of its navigation.
    pub links: Vec<Hyperlink>,
    /// The page was longer than the limit on downloads or on text.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hyperlink {
    pub text: String,
    pub url: String,
}

/// Why a search or a fetch failed, written for a model or a person. It contains no credentials.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WebError(pub String);
