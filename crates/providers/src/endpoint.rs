//! The address, key and time limits of a model server.

use std::time::Duration;

use ghostswarm_net::{Secret, web_url};
use reqwest::Url;
use serde::Deserialize;

/// The settings for reaching a model. A reload that leaves them unchanged keeps what was learned
/// about the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: BaseUrl,
    pub model: Option<String>,
    pub key: Option<Secret>,
    pub timeout: Duration,
    pub first_token_timeout: Duration,
    pub extra_body: serde_json::Map<String, serde_json::Value>,
    /// Whether the server bills a call that the client abandons. With `None`, the kind of server
    /// decides.
    pub bills_dropped_calls: Option<bool>,
}

/// The base of an OpenAI-compatible API, without a slash at the end.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(Url);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    /// Accepts the server's address alone, its `/v1` path, or the whole chat or embeddings route.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut url = web_url(&text).ok_or(
            "a node's URL must start with http:// or https://, like http://127.0.0.1:11434/v1",
        )?;
        let path = url.path().trim_end_matches('/');
        let base = if path.is_empty() {
            "/v1"
        } else {
            path.trim_end_matches("/chat/completions").trim_end_matches("/embeddings")
        }
        .to_owned();
        url.set_path(&base);
        Ok(Self(url))
    }
}

impl BaseUrl {
    /// Returns the URL of an API route, such as `/models`.
    pub fn api(&self, route: &str) -> Url {
        self.with_path(self.0.path().trim_end_matches('/'), route)
    }

    /// Returns the URL of a server-specific route, which lies outside `/v1`.
    pub fn native(&self, route: &str) -> Url {
        self.with_path(self.0.path().trim_end_matches('/').trim_end_matches("/v1"), route)
    }

    /// Returns the host and port. Unlike the whole URL, they hold no credentials.
    pub fn address(&self) -> String {
        ghostswarm_net::address(&self.0)
    }

    /// Returns the parts of the URL that may be a key.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        ghostswarm_net::credentials(&self.0)
    }

    fn with_path(&self, base: &str, route: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{base}{route}"));
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_writing_a_nodes_url_gives_its_chat_route() {
        let chat = |url: &str| {
            BaseUrl::try_from(url.to_owned()).unwrap().api("/chat/completions").to_string()
        };
        for written in ["", "/", "/v1", "/v1/", "/v1/chat/completions"] {
            assert_eq!(
                chat(&format!("http://host:11434{written}")),
                "http://host:11434/v1/chat/completions"
            );
        }
        assert_eq!(chat("https://host/chat/completions"), "https://host/chat/completions");
        assert_eq!(
            chat("https://host/openai/x?api-version=1"),
            "https://host/openai/x/chat/completions?api-version=1"
        );
        assert!(BaseUrl::try_from("localhost:11434".to_owned()).is_err());
    }
}
