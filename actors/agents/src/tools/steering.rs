//! `complete`, `replan` and `abort_attempt`. They only signal; the goal run that has them acts.

use ghostswarm_protocol::{FollowUp, NewTask, ToolResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Access, Context, Failure, Toolbox, Typed};

const SIGNAL_FIELD: &str = "signal";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Signal {
    Complete { result: String, next: Vec<FollowUp> },
    Replan(Vec<NewTask>),
    Abort(String),
}

impl Signal {
    pub fn of(tool: &str, result: &ToolResult) -> Option<Self> {
        Self::deserialize(result.fields.get(SIGNAL_FIELD).filter(|_| is_steering(tool))?).ok()
    }

    fn send(self) -> Result<ToolResult, Failure> {
        Ok(ToolResult::text("Received.").with(SIGNAL_FIELD, self))
    }
}

/// Only a goal run has such a tool, and it has it whatever its `tools`.
pub fn is_steering(name: &str) -> bool {
    [Complete::NAME, Replan::NAME, AbortAttempt::NAME].contains(&name)
}

fn only_in_goals() -> Option<String> {
    Some("only a goal run has it".into())
}

/// Say that the goals are met.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Complete {
    /// All that the user is to be given
    #[schemars(with = "String")]
    result: Value,
    /// In a task only: tasks that this result shows to be needed, or known ones with a new priority
    next: Option<Vec<FollowUp>>,
}

impl Typed for Complete {
    const NAME: &str = "complete";
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = false;

    fn unavailable(_: &Toolbox) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        let result = match self.result {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        Signal::Complete { result, next: self.next.unwrap_or_default() }.send()
    }
}

/// Break what is left into tasks. Other agents do them, side by side where they can, and you get
/// their results. It costs many calls.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Replan {
    tasks: Option<Vec<NewTask>>,
}

impl Typed for Replan {
    const NAME: &str = "replan";
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = false;

    fn unavailable(_: &Toolbox) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        Signal::Replan(without_checks(self.tasks.unwrap_or_default())?).send()
    }
}

/// A check runs code that no tool's approval covers, so only a person may write one.
pub(super) fn without_checks(tasks: Vec<NewTask>) -> Result<Vec<NewTask>, Failure> {
    if tasks.iter().any(|task| task.check.is_some()) {
        return Err(Failure("your tasks may not have a `check`".into()));
    }
    Ok(tasks)
}

/// Give up, because the goals cannot be met.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AbortAttempt {
    reason: String,
}

impl Typed for AbortAttempt {
    const NAME: &str = "abort_attempt";
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = false;

    fn unavailable(_: &Toolbox) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        Signal::Abort(self.reason).send()
    }
}
