//! The tools `dream` and `self_play`. Each requests a sleep, which is a run of its own within
//! `circadian.daily_tokens`.

use ghostswarm_protocol::{RunError, Sleep, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    code::ExecuteCode, memory,
};
use crate::services::Services;

fn unavailable(services: &Services) -> Option<String> {
    let is_on = services.sleep_hook().is_some_and(|hook| hook.is_enabled());
    memory::unavailable(services)
        .or((!is_on).then(|| "sleep needs a server, with `circadian.enabled`".into()))
}

async fn request(context: &Context<'_>, sleep: Sleep) -> Result<ToolResult, Failure> {
    context.require_root_run()?;
    let hook = context.services.sleep_hook().ok_or_else(RunError::shutting_down)?;
    let sleep = Sleep { waits_for_caller: true, ..sleep };
    let run = hook.request(context.run.owner().clone(), sleep).await?;
    let text = format!(
        "Sleep {run} begins once the server is quiet. GET /api/circadian shows its report."
    );
    Ok(ToolResult::text(text).with("run_id", run))
}

/// Start dreaming in the background: tidy the user's memory, and draw lessons from failures.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Dream {}

impl Typed for Dream {
    const NAME: &str = "dream";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        request(context, Sleep { dream: true, ..Sleep::default() }).await
    }
}

/// Start self-play in the background: practise coding challenges, and learn from failing them.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SelfPlay {
    topic: Option<String>,
}

impl Typed for SelfPlay {
    const NAME: &str = "self_play";
    const USES: &[&str] = &[ExecuteCode::NAME];
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Always,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services).or_else(|| ExecuteCode::unavailable(services))
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        request(context, Sleep { self_play: true, topic: self.topic, ..Sleep::default() }).await
    }
}
