//! The address, key and time limits of a model server.

use std::time::Duration;

use ghostswarm_net::{Headers, Secret};
use ghostswarm_protocol::{Api, Extra};
use reqwest::header::HeaderName;

use crate::BaseUrl;

/// The settings for reaching a model. A reload that leaves them unchanged keeps what was learned
/// about the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: BaseUrl,
    pub api: Api,
    pub model: Option<String>,
    pub key: Option<Secret>,
    /// The header that carries the key, if it is not the API's usual one.
    pub key_header: Option<HeaderName>,
    pub headers: Headers,
    pub timeout: Duration,
    pub first_token_timeout: Duration,
    pub extra_body: Extra,
    /// Whether the server bills a call that the client abandons. With `None`, the kind of server
    /// decides.
    pub bills_dropped_calls: Option<bool>,
}

impl Endpoint {
    pub const TIMEOUT: Duration = Duration::from_secs(120);
    pub const FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(600);

    /// Returns the settings for a server that needs no key, with the API that its URL suggests.
    pub fn new(url: BaseUrl) -> Self {
        Self {
            api: url.usual_api(),
            url,
            model: None,
            key: None,
            key_header: None,
            headers: Headers::default(),
            timeout: Self::TIMEOUT,
            first_token_timeout: Self::FIRST_TOKEN_TIMEOUT,
            extra_body: Extra::new(),
            bills_dropped_calls: None,
        }
    }

    /// Returns every value that no error may quote.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let key = self.key.as_ref().map(Secret::expose);
        self.url.credentials().chain(key).chain(self.headers.secrets())
    }
}
