//! Sleeps, and what each changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Check, MemoryId};

/// The work of a sleep, which is one owner's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sleep {
    /// Someone asked for it. It heeds no quiet hours, and a request only holds it up.
    pub asked: bool,
    /// It waits for the run that asked to have no more need of the model.
    pub patient: bool,
    pub dream: bool,
    pub self_play: bool,
    /// What to practise, in place of the frontier's choice.
    pub topic: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    /// A fact, a rule or a candidate lesson.
    Added,
    Merged,
    /// A contradiction.
    Settled,
    Summarised,
    Faded,
    /// A lesson that did better by more than chance.
    Kept,
    /// A candidate that did not.
    Rejected,
    Retired,
    Practised,
    Graduated,
}

/// A lesson's trial. Each task was tried once with it and once without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TrialScore {
    pub tasks: u32,
    pub passed_with: u32,
    pub passed_without: u32,
    /// Tasks that were passed only with it, and only without.
    pub wins: u32,
    pub losses: u32,
}

/// A line of a sleep's report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub kind: ChangeKind,
    pub memory: Option<MemoryId>,
    /// Empty once that memory is forgotten.
    pub text: String,
    /// The ids of the episodes or runs that it came from.
    pub sources: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialScore>,
}

impl Change {
    pub fn new(kind: ChangeKind, memory: Option<MemoryId>, text: impl Into<String>) -> Self {
        Self {
            kind,
            memory,
            text: text.into(),
            sources: Vec::new(),
            trial: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SleepStop {
    /// Nothing was left to do.
    Rested,
    /// By a request, or the end of the day or of the quiet hours. The next sleep goes on from there.
    Woken,
    Budget,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SleepOutput {
    pub stop_reason: Option<SleepStop>,
    /// How many changes there are of each kind.
    pub changed: BTreeMap<String, u32>,
}

/// How practice on a topic has gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Topic {
    pub topic: String,
    pub tries: u32,
    pub passed: u32,
    /// Challenges that were thrown away.
    pub unfit: u32,
}

/// A failure or a correction, for a sleep to reflect on. Neither field holds a tool's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub task: String,
    pub outcome: String,
}

/// A task whose answer can be checked, for lessons to be tried on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Exam {
    pub task: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The right short answer. Give this or `check`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}
