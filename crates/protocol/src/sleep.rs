//! The input and the report of a sleep, and the data that lessons are derived from and tested on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Check, MemoryId};

/// The input of a sleep, which works on one owner's memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sleep {
    /// Whether the sleep was requested. If so, it ignores quiet hours, and other requests only
    /// delay it.
    pub asked: bool,
    /// Whether the sleep waits until the run that requested it no longer needs the model.
    #[serde(rename = "patient")]
    pub waits_for_caller: bool,
    pub dream: bool,
    pub self_play: bool,
    /// The topic to practise. Without one, it is chosen from the results of earlier practice.
    pub topic: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    /// A fact, a rule or a candidate lesson was added.
    Added,
    Merged,
    /// A contradiction was resolved.
    Settled,
    Summarised,
    Faded,
    /// A lesson was kept, because it improved results by more than chance.
    Kept,
    /// A candidate lesson was rejected, because it did not.
    Rejected,
    Retired,
    Practised,
    Graduated,
}

/// The result of a lesson's trial. Each task was tried once with the lesson and once without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TrialScore {
    pub tasks: u32,
    pub passed_with: u32,
    pub passed_without: u32,
    /// `wins` counts the tasks that passed only with the lesson, and `losses` those that passed
    /// only without.
    pub wins: u32,
    pub losses: u32,
}

/// A line of a sleep's report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub kind: ChangeKind,
    pub memory: Option<MemoryId>,
    /// A description of the change. It is empty once the memory has been forgotten.
    pub text: String,
    /// The ids of the episodes or runs that the change was derived from.
    pub sources: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialScore>,
}

impl Change {
    pub fn new(kind: ChangeKind, memory: Option<MemoryId>, text: impl Into<String>) -> Self {
        Self { kind, memory, text: text.into(), sources: Vec::new(), trial: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SleepStop {
    /// Nothing was left to do.
    Rested,
    /// A request, the end of the day or the end of the quiet hours interrupted the sleep. The next
    /// sleep continues from there.
    Woken,
    Budget,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SleepOutput {
    pub stop_reason: Option<SleepStop>,
    /// How many changes there are of each kind.
    pub changed: BTreeMap<String, u32>,
}

/// The results of practice on one topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Topic {
    pub topic: String,
    pub tries: u32,
    pub passed: u32,
    /// The number of challenges that were discarded.
    pub unfit: u32,
}

/// A failure or a correction, for a sleep to reflect on. Neither field holds a tool's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureCase {
    pub task: String,
    pub outcome: String,
}

/// A task whose answer can be checked, on which lessons are tested.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Exam)]
pub struct TrialTask {
    pub task: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The right short answer. Give this or `check`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}
