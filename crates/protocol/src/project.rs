//! Projects, and the runs that advance them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Goal, RunId, TaskCounts};

/// The prefix of every project's id.
pub const PROJECT_PREFIX: &str = "prj";

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Project {
    pub id: String,
    pub user: Option<String>,
    pub name: String,
    pub goal: String,
    pub notes: String,
    pub archived: bool,
    /// Whether this is the project that its owner's chats refer to.
    pub active: bool,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    pub counts: TaskCounts,
    /// The run that is advancing the project now.
    pub run_id: Option<RunId>,
    /// Whether that run waits for an approval.
    pub waiting: bool,
}

/// An update to a project. Fields that are left out keep their values.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProjectChange {
    pub name: Option<String>,
    #[serde(alias = "description")]
    pub goal: Option<String>,
    pub notes: Option<String>,
    pub archived: Option<bool>,
    pub active: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ProjectEvent {
    pub seq: u64,
    pub time: DateTime<Utc>,
    /// The kind of event, such as `created`, `advanced` or `task_done`.
    pub r#type: String,
    pub task: Option<String>,
    pub message: String,
}

/// The input of a run that advances a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advance {
    pub project: String,
    /// Whether to continue until the project is done or blocked, instead of stopping after one
    /// task.
    pub all: bool,
    /// The settings of each task's run.
    pub each: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdvanceStop {
    /// No task is left.
    Done,
    /// Each remaining task has failed, waits for a person, or depends on such a task.
    Blocked,
    /// The run did its one task, and more tasks are ready.
    Step,
    Budget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AdvanceOutput {
    pub project_id: String,
    pub stop_reason: Option<AdvanceStop>,
    /// The ids of the tasks that this run did.
    pub completed_tasks: Vec<String>,
    /// What is done, and what is left.
    pub summary: String,
}
