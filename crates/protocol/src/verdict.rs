//! A verifier's verdict on an answer, and the confidence that follows from it.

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

    /// The verdict selects a range, and the answer's mean log-probability a point in it. So a
    /// fluent answer never outranks one with a better verdict.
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

/// Rounds to two decimals, because more would suggest a precision that confidence does not have.
pub(crate) fn rounded(confidence: f64) -> f64 {
    (confidence * 100.0).round() / 100.0
}

/// Which of an agent's answers are verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verify {
    #[default]
    Off,
    /// Answers of turns that used a tool.
    Tools,
    Always,
}
