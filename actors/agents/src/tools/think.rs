//! The `think` tool. It is also the smallest example of how to write a tool.

use ghostswarm_protocol::ToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};

/// Think or plan before you act. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Think {
    thought: String,
}

impl Typed for Think {
    const NAME: &str = "think";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        Ok(ToolResult::text(if self.thought.trim().is_empty() {
            "The thought was empty."
        } else {
            "Noted."
        }))
    }
}
