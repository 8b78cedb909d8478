//! What a verifier makes of an answer, and how far an answer can be trusted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Confirmed,
    Refuted,
    Uncertain,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The verdict picks a band, and the answer's mean log-probability a place in it. So no
    /// fluency lifts an answer above one with a better verdict.
    pub fn confidence(self, logprob: Option<f64>) -> Option<f64> {
        let (low, high) = match self {
            Self::Confirmed => (0.7, 1.0),
            Self::Uncertain if logprob.is_none() => return None,
            Self::Uncertain => (0.3, 0.6),
            Self::Refuted => (0.0, 0.2),
        };
        Some(rounded(low + (high - low) * logprob.map_or(0.5, f64::exp)))
    }
}

/// More digits would suggest a precision that is not there.
pub(crate) fn rounded(confidence: f64) -> f64 {
    (confidence * 100.0).round() / 100.0
}

/// Which of an agent's answers are verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verify {
    #[default]
    Off,
    /// Those of turns that used a tool.
    Tools,
    Always,
}
