//! Headers from the config, whose values may be secrets.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer, de::Error};

/// The HTTP client sets these, and other values would break the request or its reply.
const RESERVED: [&str; 5] =
    ["content-length", "content-type", "transfer-encoding", "connection", "accept-encoding"];

/// Headers to send with every request. Neither `Debug` output nor a parse error shows a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(HeaderMap);

impl Headers {
    pub fn map(&self) -> &HeaderMap {
        &self.0
    }

    /// Returns each value, and also its last word, which is the token in `Bearer TOKEN`.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let values = self.0.values().filter_map(|value| std::str::from_utf8(value.as_bytes()).ok());
        values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or_default()])
    }
}

/// Parses the name of a header that a config may set.
pub fn header_name(name: &str) -> Result<HeaderName, String> {
    // The text is not quoted, because it may be a key that was put in the wrong place.
    let parsed = HeaderName::try_from(name)
        .map_err(|_| "a header's name must be like `api-key`, with no space or colon")?;
    if RESERVED.contains(&parsed.as_str()) {
        return Err(format!("the header `{parsed}` is set by ghostswarm itself"));
    }
    Ok(parsed)
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = serde_json::Value::deserialize(deserializer)?;
        let table: BTreeMap<String, String> = serde_json::from_value(table).map_err(|_| {
            D::Error::custom("`headers` must be a table of strings, like { X-Title = \"My app\" }")
        })?;
        let mut headers = HeaderMap::new();
        for (name, value) in table {
            let name = header_name(&name).map_err(D::Error::custom)?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                D::Error::custom(format!("the header `{name}` may not hold control characters"))
            })?;
            value.set_sensitive(true);
            headers.try_insert(name, value).map_err(D::Error::custom)?;
        }
        Ok(Self(headers))
    }
}
