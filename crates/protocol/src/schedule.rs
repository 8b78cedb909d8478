//! Schedules, which start runs at set times, and webhook deliveries.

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

/// What a schedule starts, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleSpec {
    pub when: When,
    /// The IANA time zone for a cron expression and for `{date}`.
    pub timezone: String,
    pub work: Work,
    pub title: String,
    /// The budget of each firing.
    pub budget: Budget,
    pub webhook: Option<String>,
    /// The fields of the request that created the schedule, which the API shows as they were given.
    pub given: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleStatus {
    Active,
    Paused,
    /// The schedule will not fire again.
    Finished,
}

/// A schedule. It also has the fields of the request that created it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Schedule {
    pub id: String,
    pub user: Option<String>,
    pub status: ScheduleStatus,
    pub paused: bool,
    pub pause_reason: Option<String>,
    pub created_at: DateTime<Utc>,
    /// When the schedule fires next. The time is in the past while a firing waits for the previous
    /// one to end.
    pub next_at: Option<DateTime<Utc>>,
    pub last_run_id: Option<RunId>,
    /// The number of consecutive firings that have failed.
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
    /// The id is sent as `webhook-id`, and is the same in each attempt.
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
