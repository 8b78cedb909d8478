//! What a run reports while it works.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RunError, RunId, RunView, VoteCount};

/// A piece of a reply as it arrives. Deltas are live only, and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Thinking(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// `attempt` is above 1 when the run resumes after a restart.
    Started {
        attempt: u32,
    },
    /// A model call failed. Another follows, unless the run ends here.
    CallFailed {
        node: String,
        error: RunError,
    },
    Warning {
        message: String,
    },
    WorkersStarted {
        workers: Vec<RunId>,
    },
    /// `answer` is null for a reply that gives none. `votes` holds the leading answers so far.
    Vote {
        worker: RunId,
        sample: u32,
        answer: Option<String>,
        votes: Vec<VoteCount>,
    },
    WorkerFailed {
        worker: RunId,
        error: RunError,
    },
    /// The last event of every run.
    Finished {
        run: Box<RunView>,
    },
}

impl Event {
    /// The event's `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Started { .. } => "started",
            Self::CallFailed { .. } => "call_failed",
            Self::Warning { .. } => "warning",
            Self::WorkersStarted { .. } => "workers_started",
            Self::Vote { .. } => "vote",
            Self::WorkerFailed { .. } => "worker_failed",
            Self::Finished { .. } => "finished",
        }
    }

    /// A line of progress for a person, if the event is worth one.
    pub fn narration(&self) -> Option<String> {
        match self {
            Self::WorkersStarted { workers } => Some(match workers.len() {
                1 => "Asking 1 worker.".to_owned(),
                many => format!("Asking {many} workers."),
            }),
            Self::Vote { sample, answer: Some(answer), votes, .. } => {
                let tally: Vec<_> =
                    votes.iter().map(|vote| format!("{} ×{}", vote.answer, vote.count)).collect();
                Some(format!("Reply {sample}: {answer} (so far: {})", tally.join(", ")))
            }
            Self::Vote { sample, .. } => Some(format!("Reply {sample} gives no answer.")),
            Self::WorkerFailed { error, .. } => Some(format!("A worker failed: {error}")),
            Self::Started { .. }
            | Self::CallFailed { .. }
            | Self::Warning { .. }
            | Self::Finished { .. } => None,
        }
    }
}

/// An event with its place in the run's list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Recorded {
    /// Counts from 1, and is the SSE `id`.
    pub seq: u64,
    pub time: DateTime<Utc>,
    #[serde(flatten)]
    pub event: Event,
}
