//! Keys and tokens, which no log or error may show.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};

/// An API key or token. Neither its `Debug` output nor a parse error shows its value.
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
    /// This serves to compare two configs, and is not constant-time. `Keyring` checks the keys of
    /// requests.
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(serde_json::Value::deserialize(deserializer)?.as_str().unwrap_or_default())
            .map_err(D::Error::custom)
    }
}
