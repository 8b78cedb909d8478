//! The tasks of a project or of a goal's plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{GoalCheck, RunId};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    #[default]
    All,
    Any,
    Best,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskStatus {
    #[default]
    Pending,
    Running,
    Waiting,
    Done,
    Failed,
    Skipped,
}

impl TaskStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the tasks that depend on a task with this status may run.
    pub fn is_met(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }
}

// The doc comments of this type are sent to models as its JSON Schema, so they are kept short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// For others to name it by
    pub id: Option<String>,
    pub title: String,
    pub description: Option<String>,
    /// The id of the task that it is part of
    pub parent: Option<String>,
    /// Ids
    pub depends_on: Option<Vec<String>>,
    /// Higher runs first
    pub priority: Option<i32>,
    /// Which of its parts must succeed
    pub needs: Option<Needs>,
    /// What to try if it fails
    pub fallback: Option<String>,
    /// It needs a person's yes first
    pub wait: Option<bool>,
    /// What must pass before it is done.
    #[schemars(skip)]
    pub check: Option<GoalCheck>,
}

/// An update to a task. Fields that are left out keep their values. An empty `parent`, `fallback`
/// or `check.command` removes that setting.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskChange {
    pub title: Option<String>,
    pub description: Option<String>,
    pub parent: Option<String>,
    pub depends_on: Option<Vec<String>>,
    pub priority: Option<i32>,
    pub needs: Option<Needs>,
    pub fallback: Option<String>,
    pub check: Option<GoalCheck>,
    /// Setting `pending` releases a waiting task, or retries a failed one.
    pub status: Option<TaskStatus>,
    /// The result of a task that a person did. With `pending`, it is a note for the agent.
    pub result: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Task {
    pub id: String,
    /// The order in which the task was added, which breaks ties of priority.
    pub number: u32,
    pub title: String,
    pub description: String,
    pub parent: Option<String>,
    pub depends_on: Vec<String>,
    pub priority: i32,
    pub needs: Needs,
    pub fallback: Option<String>,
    pub check: Option<GoalCheck>,
    pub status: TaskStatus,
    /// The task's result, or why it failed.
    pub result: Option<String>,
    pub attempts: u32,
    /// The run of the task's last attempt.
    pub run_id: Option<RunId>,
    /// Whether the task failed and its fallback has replaced it.
    pub fell_back: bool,
    /// Whether the task's status is independent of its children, which then do not run.
    pub detached: bool,
    /// With `best`, the child that was chosen.
    pub chosen: Option<String>,
    /// The run whose result added the task.
    pub added_by: Option<RunId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    pub total: u32,
    pub pending: u32,
    pub running: u32,
    pub waiting: u32,
    pub done: u32,
    pub failed: u32,
    pub skipped: u32,
}

impl TaskCounts {
    pub fn of(&mut self, status: TaskStatus) -> &mut u32 {
        match status {
            TaskStatus::Pending => &mut self.pending,
            TaskStatus::Running => &mut self.running,
            TaskStatus::Waiting => &mut self.waiting,
            TaskStatus::Done => &mut self.done,
            TaskStatus::Failed => &mut self.failed,
            TaskStatus::Skipped => &mut self.skipped,
        }
    }

    pub fn add(&mut self, status: TaskStatus, tasks: u32) {
        self.total += tasks;
        *self.of(status) += tasks;
    }
}
