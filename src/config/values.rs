//! The kinds of value in a config file. Each refuses a bad one where it is read, so that the
//! error has its line.

use std::time::Duration;

use ghostswarm_net::web_url;
use serde::Deserialize;

/// A positive duration, written like `90s`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct PositiveDuration(pub Duration);

impl TryFrom<toml::Value> for PositiveDuration {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 60 * 60);
        let parsed = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        parsed
            .filter(|duration| !duration.is_zero() && *duration <= TEN_YEARS)
            .map(Self)
            .ok_or_else(|| {
                format!("{value} is not a duration above zero; write it like \"90s\" or \"10m\"")
            })
    }
}

/// How long something is kept: a duration, or `None` for `forever`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Retention(pub Option<Duration>);

impl TryFrom<toml::Value> for Retention {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        if value.as_str() == Some("forever") {
            return Ok(Self(None));
        }
        if let Some(count) = value.as_str().and_then(|text| text.strip_suffix('m')) {
            return Err(format!("{value} is unclear; write \"{count}months\" or \"{count}min\""));
        }
        PositiveDuration::try_from(value.clone()).map(|duration| Self(Some(duration.0))).map_err(
            |_| {
                format!(
                    "{value} is not a duration of up to ten years, like \"30d\", or \"forever\""
                )
            },
        )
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

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Count<const MAX: u32, const MIN: u32 = 1>(pub u32);

impl<const MAX: u32, const MIN: u32> TryFrom<toml::Value> for Count<MAX, MIN> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let count = value.as_integer().and_then(|count| u32::try_from(count).ok());
        count
            .filter(|count| (MIN..=MAX).contains(count))
            .map(Self)
            .ok_or_else(|| format!("{value} is not a whole number from {MIN} to {MAX}"))
    }
}

/// The address at which people reach the server, with no slash at its end.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicUrl(pub String);

impl TryFrom<String> for PublicUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = web_url(&text).filter(|url| url.query().is_none() && url.username().is_empty());
        let url = url.ok_or("write the address like \"https://ghost.example.com\"")?;
        Ok(Self(url.origin().ascii_serialization() + url.path().trim_end_matches('/')))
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
