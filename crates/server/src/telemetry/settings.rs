//! The `[traces]` table of the config.

use ghostswarm_net::web_url;
use reqwest::Url;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TracesTable {
    pub url: CollectorUrl,
    #[serde(default)]
    pub sample: SampleRate,
}

/// The URL at which an OTLP collector accepts traces.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct CollectorUrl(pub Url);

impl TryFrom<String> for CollectorUrl {
    type Error = &'static str;

    /// Accepts the collector's base URL, or its full URL with `/v1/traces`.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut url = web_url(&text).ok_or(
            "a collector's URL must start with http:// or https://, like http://127.0.0.1:4318",
        )?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/v1/traces").to_owned();
        url.set_path(&format!("{base}/v1/traces"));
        Ok(Self(url))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct SampleRate(pub f64);

impl Default for SampleRate {
    fn default() -> Self {
        Self(1.0)
    }
}

impl TryFrom<f64> for SampleRate {
    type Error = String;

    fn try_from(share: f64) -> Result<Self, String> {
        let is_share = (0.0..=1.0).contains(&share);
        is_share.then_some(Self(share)).ok_or_else(|| format!("{share} is not a share from 0 to 1"))
    }
}
