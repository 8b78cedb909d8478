//! Checks: commands whose exit status decides whether an answer or a goal is accepted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Files;

/// What a candidate must pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// Run by Bash, in the sandbox. Exit status 0 is a pass.
    pub command: String,
    /// Where the candidate is written; `answer.txt` by default.
    #[serde(default = "Check::usual_answer_file")]
    pub answer_file: String,
    /// Text by path. Workers do not see them, and a candidate that alters one fails.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub files: Files,
    /// Text that the command's output must end with, so that a candidate cannot pass by exiting early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
}

impl Check {
    pub fn usual_answer_file() -> String {
        "answer.txt".into()
    }
}

/// What must pass before a goal counts as complete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GoalCheck {
    /// Run by Bash, in the sandbox, on a copy of the workspace. Exit status 0 is a pass.
    pub command: String,
    /// Text by path, laid over that copy. The agent neither sees nor can change them.
    #[serde(default, skip_serializing_if = "Files::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub files: Files,
    /// Text that the command's output must end with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    /// Runs the workspace's tests as the agent leaves them, and not as they were given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_test_changes: bool,
}

/// What a check made of a candidate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Checked {
    pub passed: bool,
    /// The start and the end of what it printed.
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}
