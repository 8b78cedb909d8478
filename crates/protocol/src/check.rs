//! Checks: commands whose exit status decides whether an answer or a goal is accepted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::TextFiles;

/// A command that a candidate answer must pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The command, which Bash runs in the sandbox. Exit status 0 is a pass.
    pub command: String,
    /// The file that the candidate is written to. The default is `answer.txt`.
    #[serde(default = "Check::usual_answer_file")]
    pub answer_file: String,
    /// Files for the check, as text by path. Workers do not see them, and a candidate that alters
    /// one fails.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub files: TextFiles,
    /// Text that the command's output must end with, so that a candidate cannot pass by exiting early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
}

impl Check {
    pub fn usual_answer_file() -> String {
        "answer.txt".into()
    }
}

/// A command that must pass before a goal counts as complete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GoalCheck {
    /// The command, which Bash runs in the sandbox on a copy of the workspace. Exit status 0 is a
    /// pass.
    pub command: String,
    /// Files that are written into that copy, as text by path. The agent can neither see nor change
    /// them.
    #[serde(default, skip_serializing_if = "TextFiles::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub files: TextFiles,
    /// Text that the command's output must end with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    /// If true, the check runs the workspace's tests as the agent leaves them, instead of their
    /// original versions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_test_changes: bool,
}

/// The result of running a check on a candidate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Checked {
    pub passed: bool,
    /// The start and the end of the command's output.
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}
