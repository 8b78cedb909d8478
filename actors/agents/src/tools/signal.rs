//! The signals by which a model controls a goal run. They travel in the results of three tools.

use ghostswarm_protocol::{FollowUp, NewTask, ToolResult};
use serde::{Deserialize, Serialize};

pub(super) const COMPLETE: &str = "complete";
pub(super) const REPLAN: &str = "replan";
pub(super) const ABORT_ATTEMPT: &str = "abort_attempt";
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
        Self::deserialize(result.fields.get(SIGNAL_FIELD).filter(|_| is_goal_control(tool))?).ok()
    }

    pub(super) fn into_result(self) -> ToolResult {
        ToolResult::text("Received.").with(SIGNAL_FIELD, self)
    }
}

/// Whether the tool sends a signal. Only goal runs have such tools, whatever their `tools` say.
pub fn is_goal_control(name: &str) -> bool {
    [COMPLETE, REPLAN, ABORT_ATTEMPT].contains(&name)
}
