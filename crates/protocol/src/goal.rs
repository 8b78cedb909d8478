//! Goals: what an agent pursues alone, and how that ended.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Artifact, Checked, Files, GoalCheck, NewTask, Remembering, RunId, Verdict};

/// The work of a goal run, and of each task of a plan or a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goal {
    pub goals: Vec<String>,
    /// What else the agent is told, such as the results that a task builds on.
    pub background: String,
    pub max_iterations: u32,
    /// `None` is all of them.
    pub tools: Option<Vec<String>>,
    pub check: Option<GoalCheck>,
    /// Where in the workspace the result is written.
    pub output: Option<String>,
    pub node: Option<String>,
    pub files: Option<Files>,
    /// The run or project whose workspace it works in.
    pub workspace_of: Option<RunId>,
    pub memory: Option<Remembering>,
    /// The agent is asked to begin with a plan.
    pub plan: bool,
    /// A plan that is carried out before the agent's first step.
    pub tasks: Vec<NewTask>,
    /// The most tasks that run at once.
    pub parallel: u32,
    /// A task knows nothing of what others wrote to its files after this time, or after its start.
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
    pub const MOST_ITERATIONS: u32 = 1000;
    pub const MOST_PARALLEL: u32 = 64;

    /// Fills in `{date}` in the output's path.
    pub fn date(&mut self, today: NaiveDate) {
        self.output = self
            .output
            .take()
            .map(|path| path.replace("{date}", &today.to_string()));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GoalStop {
    Complete,
    MaxIterations,
    /// It went round in circles, or gave up.
    Stuck,
    /// It gave a result that the verifier did not confirm.
    Unverified,
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JudgedBy {
    Check,
    Verifier,
}

/// A goal run has these from its start, and keeps them however it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GoalOutput {
    /// The agent's result. After any stop but `complete` and `unverified`, it is the summary.
    pub result: Option<String>,
    /// The agent's own steps. Each task of a plan has its own.
    pub iterations: u32,
    /// The plan's tasks that are done, and once it is complete, the goals.
    pub completed_tasks: Vec<String>,
    /// Null while it runs, and if it was cancelled or a node failed.
    pub stop_reason: Option<GoalStop>,
    /// What was done, and what is left.
    pub summary: String,
    /// How the last claim of completion was judged.
    pub judged_by: Option<JudgedBy>,
    pub verdict: Option<Verdict>,
    /// The verifier's reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the check last said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Checked>,
    /// The check's tests that the agent changed or deleted, and the files that it added which would
    /// change how they run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub test_edits: BTreeSet<String>,
    pub artifacts: Vec<Artifact>,
    /// What a task asks to have added to its plan, or moved in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next: Vec<FollowUp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, schemars::JsonSchema)]
pub struct FollowUp {
    pub title: String,
    /// Higher runs first
    pub priority: Option<i32>,
}
