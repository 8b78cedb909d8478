//! The web: searching it, and reading a page.

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub trait SearchEngine: Send + Sync {
    /// At most `limit` hits, best first.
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
    /// Plain text.
    pub snippet: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// After redirects.
    pub url: String,
    pub title: String,
    /// What a reader would read, without markup or navigation.
    pub text: String,
    /// The links of an HTML page, in order, those of its navigation too.
    pub links: Vec<Hyperlink>,
    /// The page was longer than the limit on downloads or on text.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hyperlink {
    pub text: String,
    pub url: String,
}

/// The cause, for a model or a person to act on. Free of credentials.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WebError(pub String);
