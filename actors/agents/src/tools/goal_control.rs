//! The tools `complete`, `replan` and `abort_attempt`. Each only sends a signal, on which the goal
//! run then acts.

use ghostswarm_protocol::{FollowUp, NewTask, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    signal::{ABORT_ATTEMPT, COMPLETE, REPLAN, Signal},
};
use crate::services::Services;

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
    const NAME: &str = COMPLETE;
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(_: &Services) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        let result = match self.result {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        Ok(Signal::Complete { result, next: self.next.unwrap_or_default() }.into_result())
    }
}

/// Break what is left into tasks. Other agents do them, side by side where they can, and you get
/// their results. It costs many calls.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Replan {
    tasks: Option<Vec<NewTask>>,
}

impl Typed for Replan {
    const NAME: &str = REPLAN;
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(_: &Services) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        Ok(Signal::Replan(without_checks(self.tasks.unwrap_or_default())?).into_result())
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
    const NAME: &str = ABORT_ATTEMPT;
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(_: &Services) -> Option<String> {
        only_in_goals()
    }

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        Ok(Signal::Abort(self.reason).into_result())
    }
}
