//! The kinds of value in a config file. Each refuses a bad one where it is read, so that the
//! error has its line.

use std::time::Duration;

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};

/// A positive duration, written like `90s`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span(pub Duration);

impl TryFrom<toml::Value> for Span {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 60 * 60);
        let span = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        span.filter(|span| !span.is_zero() && *span <= TEN_YEARS).map(Self).ok_or_else(|| {
            format!("{value} is not a duration above zero; write it like \"90s\" or \"10m\"")
        })
    }
}

/// How long something is kept: a duration, or `None` for `forever`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Lifetime(pub Option<Duration>);

impl TryFrom<toml::Value> for Lifetime {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        if value.as_str() == Some("forever") {
            return Ok(Self(None));
        }
        if let Some(count) = value.as_str().and_then(|text| text.strip_suffix('m')) {
            return Err(format!("{value} is unclear; write \"{count}months\" or \"{count}min\""));
        }
        Span::try_from(value.clone()).map(|span| Self(Some(span.0))).map_err(|_| {
            format!("{value} is not a duration of up to ten years, like \"30d\", or \"forever\"")
        })
    }
}

/// A number of bytes, written like `16MB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub usize);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let written = value.as_str().and_then(|text| text.parse::<bytesize::ByteSize>().ok());
        let bytes =
            written.map(|size| size.as_u64()).or_else(|| value.as_integer()?.try_into().ok());
        bytes
            .and_then(|bytes| usize::try_from(bytes).ok())
            .filter(|bytes| *bytes > 0)
            .map(Self)
            .ok_or_else(|| format!("{value} is not a size above zero; write it like \"16MB\""))
    }
}

/// A whole number from `LEAST` to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Count<const MOST: u32, const LEAST: u32 = 1>(pub u32);

impl<const MOST: u32, const LEAST: u32> TryFrom<toml::Value> for Count<MOST, LEAST> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let count = value.as_integer().and_then(|count| u32::try_from(count).ok());
        count
            .filter(|count| (LEAST..=MOST).contains(count))
            .map(Self)
            .ok_or_else(|| format!("{value} is not a whole number from {LEAST} to {MOST}"))
    }
}

/// A key. No error about it quotes it.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(
                "a key must be a quoted string of printable ASCII characters, without spaces",
            );
        }
        Ok(Self(text.into()))
    }

    pub fn random() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)?;
        Ok(Self(format!("gsk_{}", hex::encode(bytes)).into()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    /// For comparing two configs. Requests are checked by `Keyring`, in constant time.
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(toml::Value::deserialize(deserializer)?.as_str().unwrap_or_default())
            .map_err(D::Error::custom)
    }
}

/// The base of an OpenAI-compatible API, without a slash at the end.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(Url);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    /// Takes the server alone, its `/v1`, or a whole route.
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
    /// A route of the API, such as `/models`.
    pub fn api(&self, route: &str) -> Url {
        self.with_path(self.0.path().trim_end_matches('/'), route)
    }

    /// A route of the server's own, outside `/v1`.
    pub fn native(&self, route: &str) -> Url {
        self.with_path(self.0.path().trim_end_matches('/').trim_end_matches("/v1"), route)
    }

    /// Host and port. Unlike the whole URL, they hold no credentials.
    pub fn address(&self) -> String {
        crate::adapters::net::address(&self.0)
    }

    /// The parts of the URL that may be a key.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        crate::adapters::net::credentials(&self.0)
    }

    fn with_path(&self, base: &str, route: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{base}{route}"));
        url
    }
}

/// A web page's origin, or `*` for any.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub String);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match web_url(&text).filter(|url| url.path() == "/") {
            Some(url) => Ok(Self(url.origin().ascii_serialization())),
            None if text == "*" => Ok(Self(text)),
            None => Err(format!(
                "`{text}` is not an origin; write it like \"https://app.example.com\", or \"*\""
            )),
        }
    }
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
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
