//! `dream` and `self_play`. The sleep is a run of its own, within `circadian.daily_tokens`.

use futures_util::future::LocalBoxFuture;
use ghostswarm_protocol::{Exam, Owner, RunError, RunId, Setback, Sleep, ToolResult};
use ghostswarm_runs::run::Run;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Context, Failure, Toolbox, Typed, code::ExecuteCode, memory};

/// How a tool or a run reaches the circadian cycle, which lies above it.
pub(crate) trait Bedtime: Send + Sync {
    fn is_enabled(&self) -> bool;
    fn request(&self, owner: Owner, sleep: Sleep) -> LocalBoxFuture<'_, Result<RunId, RunError>>;
    /// For a later sleep to reflect on, and to try lessons on.
    fn note_setback(&self, run: &Run, setback: Setback);
    fn note_exam(&self, run: &Run, exam: Exam);
}

impl Toolbox {
    /// A tainted run leaves none, since a lesson could then be drawn from outside text.
    pub(crate) fn note_setback(&self, run: &Run, task: String, outcome: String) {
        self.bedtime
            .get()
            .filter(|_| run.is_stored() && !run.is_tainted())
            .inspect(|bedtime| bedtime.note_setback(run, Setback { task, outcome }));
    }

    pub(crate) fn note_exam(&self, run: &Run, exam: Exam) {
        self.bedtime
            .get()
            .filter(|_| run.is_stored() && !run.is_tainted())
            .inspect(|bedtime| bedtime.note_exam(run, exam));
    }
}

fn unavailable(toolbox: &Toolbox) -> Option<String> {
    let is_on = toolbox.bedtime.get().is_some_and(|bedtime| bedtime.is_enabled());
    memory::unavailable(toolbox)
        .or((!is_on).then(|| "sleep needs a server, with `circadian.enabled`".into()))
}

async fn request(context: &Context<'_>, sleep: Sleep) -> Result<ToolResult, Failure> {
    context.check_is_root()?;
    let bedtime = context.toolbox.bedtime.get().ok_or_else(RunError::shutting_down)?;
    let sleep = Sleep { patient: true, ..sleep };
    let run = bedtime.request(context.run.owner().clone(), sleep).await?;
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
    const ACCESS: Access = Access::Writes;
    const COMMON: bool = false;

    fn unavailable(toolbox: &Toolbox) -> Option<String> {
        unavailable(toolbox)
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
    const ACCESS: Access = Access::Writes;
    const COMMON: bool = false;

    fn unavailable(toolbox: &Toolbox) -> Option<String> {
        unavailable(toolbox).or_else(|| ExecuteCode::unavailable(toolbox))
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        request(context, Sleep { self_play: true, topic: self.topic, ..Sleep::default() }).await
    }
}
