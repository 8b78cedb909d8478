//! The input and the result of a goal, on which an agent works without supervision.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Artifact, Checked, Files, GoalCheck, MemoryOptions, NewTask, RunId, Verdict};

/// The input of a goal run, and of each task of a plan or a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goal {
    pub goals: Vec<String>,
    /// Further context for the agent, such as the results that a task builds on.
    pub background: String,
    pub max_iterations: u32,
    /// The names of the tools that the agent may use. `None` allows all of them.
    pub tools: Option<Vec<String>>,
    pub check: Option<GoalCheck>,
    /// Where in the workspace the result is written.
    pub output: Option<String>,
    pub node: Option<String>,
    pub files: Option<Files>,
    /// The run or project whose workspace the agent works in.
    pub workspace_of: Option<RunId>,
    pub memory: Option<MemoryOptions>,
    /// Whether the agent is asked to begin with a plan.
    pub plan: bool,
    /// A plan that is carried out before the agent's first step.
    pub tasks: Vec<NewTask>,
    /// The most tasks that run at once.
    pub parallel: u32,
    /// A task has not seen what others wrote to its files after this time. `None` stands for the
    /// task's start.
    pub knows_files_until: Option<DateTime<Utc>>,
}

impl Default for Goal {
    fn default() -> Self {
        Self {
            goals: Vec::new(),
            background: String::new(),
            max_iterations: 20,
            tools: None,
            check: None,
            output: None,
            node: None,
            files: None,
            workspace_of: None,
            memory: None,
            plan: false,
            tasks: Vec::new(),
            parallel: 4,
            knows_files_until: None,
        }
    }
}

impl Goal {
    pub const MAX_ITERATIONS: u32 = 1000;
    pub const MAX_PARALLEL: u32 = 64;

    /// Fills in `{date}` in the output's path.
    pub fn date(&mut self, today: impl ToString) {
        self.output = self.output.take().map(|path| path.replace("{date}", &today.to_string()));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GoalStop {
    Complete,
    MaxIterations,
    /// The agent kept repeating itself, or gave up.
    Stuck,
    /// The agent gave a result that the verifier did not confirm.
    Unverified,
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JudgedBy {
    Check,
    Verifier,
}

/// The result of a goal run. The run has these fields from its start, and keeps them however it
/// ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GoalOutput {
    /// The agent's result. After any stop but `complete` and `unverified`, it is the summary.
    pub result: Option<String>,
    /// The number of steps that the agent took. Each task of a plan counts its own.
    pub iterations: u32,
    /// The plan's finished tasks, followed by the goals once the run is complete.
    pub completed_tasks: Vec<String>,
    /// Why the goal stopped. Null while it runs, and if it was cancelled or a node failed.
    pub stop_reason: Option<GoalStop>,
    /// What was done, and what is left.
    pub summary: String,
    /// How the last claim of completion was judged.
    pub judged_by: Option<JudgedBy>,
    pub verdict: Option<Verdict>,
    /// The verifier's reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The check's latest result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Checked>,
    /// The check's tests that the agent changed or deleted, and the files that it added which would
    /// change how they run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub test_edits: BTreeSet<String>,
    pub artifacts: Vec<Artifact>,
    /// The tasks that this task asks to add to its plan, or to give another priority.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next: Vec<FollowUp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, schemars::JsonSchema)]
pub struct FollowUp {
    pub title: String,
    /// Higher runs first
    pub priority: Option<i32>,
}
