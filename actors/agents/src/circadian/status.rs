//! The status of the circadian cycle, as the API reports it.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::Tokens;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Awake,
    Asleep,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Rhythm)]
pub struct CircadianStatus {
    pub phase: Phase,
    pub enabled: bool,
    /// When a request last started a run, or the server started.
    pub idle_since: DateTime<Utc>,
    /// The tokens that all owners' sleeps have spent in this UTC day.
    pub tokens_today: Tokens,
    pub daily_tokens: Tokens,
}
