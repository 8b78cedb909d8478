//! Batches: one job for each of many rows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, ErrorCode, Job, Message, Role, Usage};

/// What all rows share. The rows themselves are in the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// Its last message is where a row's task goes.
    pub job: Job,
    /// For each row's job.
    pub row_budget: Budget,
}

impl Batch {
    pub const MOST_ROWS: usize = 100_000;

    /// A batch may have more than the `cap` of one run, which it gets only if it names no amount.
    pub fn total(asked: Budget, cap: Budget) -> Budget {
        match (asked.tokens, asked.usd) {
            (None, None) => Budget {
                seconds: asked.seconds.or(cap.seconds),
                ..cap
            },
            _ => asked,
        }
    }

    pub fn job_for(&self, task: String) -> Job {
        let mut job = self.job.clone();
        job.prompt.messages.pop();
        job.prompt.messages.push(Message::new(Role::User, task));
        job
    }
}

impl ErrorCode {
    /// Whether a batch may pause with it for having no node to call.
    pub fn is_lack_of_node(self) -> bool {
        matches!(
            self,
            Self::NoNode | Self::NoPrice | Self::UnknownNode | Self::UpstreamError
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct BatchRow {
    /// Unique in the batch. A number is taken as its digits.
    pub id: String,
    pub task: String,
}

impl BatchRow {
    const LONGEST_ID: usize = 256;

    pub fn check_id(id: &str) -> Result<(), String> {
        match id {
            id if id.trim().is_empty() => Err("the id is empty".into()),
            id if id.len() > Self::LONGEST_ID => {
                Err(format!("the id is longer than {} bytes", Self::LONGEST_ID))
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
    /// What the rows that have ended cost. `usage` has those in flight too.
    pub ended_usage: Usage,
}
