//! Batches, which run one job for each of many rows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, ErrorCode, Eval, Job, Message, Role, Usage};

/// The settings that all rows of a batch share. The rows themselves are in the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The template for each row's job. The row's task replaces its last message.
    pub job: Job,
    /// The budget of each row's job.
    pub row_budget: Budget,
    /// Set if the batch is an evaluation, which gives each row a job of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eval: Option<Box<Eval>>,
}

impl Batch {
    pub const MAX_ROWS: usize = 100_000;

    /// Returns the budget of a whole batch. It may exceed `cap`, the limit for one run, which
    /// applies only if the request names neither tokens nor dollars.
    pub fn total(asked: Budget, cap: Budget) -> Budget {
        match (asked.tokens, asked.usd) {
            (None, None) => Budget { seconds: asked.seconds.or(cap.seconds), ..cap },
            _ => asked,
        }
    }
}

impl Job {
    /// Returns a copy of this template, with `task` as its last message.
    pub fn asking(&self, task: String) -> Self {
        let mut job = self.clone();
        job.prompt.messages.pop();
        job.prompt.messages.push(Message::new(Role::User, task));
        job
    }
}

impl ErrorCode {
    /// Whether this error means that no node can be called, which may pause a batch.
    pub fn is_node_unavailable(self) -> bool {
        matches!(self, Self::NoNode | Self::NoPrice | Self::UnknownNode | Self::UpstreamError)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct BatchRow {
    /// The row's id, unique in its batch. A number is converted to a string.
    pub id: String,
    pub task: String,
}

impl BatchRow {
    const MAX_ID_BYTES: usize = 256;

    pub fn check_id(id: &str) -> Result<(), String> {
        match id {
            id if id.trim().is_empty() => Err("the id is empty".into()),
            id if id.len() > Self::MAX_ID_BYTES => {
                Err(format!("the id is longer than {} bytes", Self::MAX_ID_BYTES))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RowCounts {
    pub total: u32,
    pub done: u32,
    pub failed: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BatchOutput {
    pub counts: RowCounts,
    /// The usage of the rows that have ended. The run's `usage` also counts rows that are still
    /// running.
    pub ended_usage: Usage,
    /// Whether the batch is an evaluation, whose figures are under `/api/evals`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evaluation: bool,
}
