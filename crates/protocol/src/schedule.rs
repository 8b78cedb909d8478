//! Schedules: when to start what.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{Budget, RunId, Work};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Cron(String),
    EveryMillis(u64),
    At(DateTime<Utc>),
}

/// A schedule as it is carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub when: When,
    /// An IANA name, for a cron and for `{date}`.
    pub timezone: String,
    pub work: Work,
    pub title: String,
    /// Of each firing.
    pub budget: Budget,
    pub webhook: Option<String>,
    /// The fields of the request that made it, which is how it is shown.
    pub given: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleStatus {
    Active,
    Paused,
    /// It will not fire again.
    Finished,
}

/// It also has the fields that it was made with.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Schedule {
    pub id: String,
    pub user: Option<String>,
    pub status: ScheduleStatus,
    pub paused: bool,
    pub pause_reason: Option<String>,
    pub created_at: DateTime<Utc>,
    /// In the past while a firing waits for its predecessor to end.
    pub next_at: Option<DateTime<Utc>>,
    pub last_run_id: Option<RunId>,
    /// Firings that have failed in a row.
    pub failures: u32,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub given: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
}

/// A message for a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Delivery {
    /// Sent as `webhook-id`, and the same in each attempt.
    pub id: String,
    pub run_id: RunId,
    pub event: String,
    pub status: DeliveryStatus,
    pub attempts: u32,
    pub created_at: DateTime<Utc>,
    pub next_at: Option<DateTime<Utc>>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}
