//! The `execute_code` tool, which runs code in the sandbox.

use std::time::Duration;

use ghostswarm_protocol::{ToolResult, excerpt};
use ghostswarm_runs::sandbox::{Execution, Language};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};
use crate::services::Services;

/// Run code in a sandbox, in the workspace. Files last between calls; variables do not. Print
/// what you want to see, and save charts as files.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ExecuteCode {
    pub language: Language,
    pub code: String,
    /// Seconds
    timeout: Option<f64>,
}

impl ExecuteCode {
    pub fn of(language: Language, code: String) -> Self {
        Self { language, code, timeout: None }
    }
}

impl Typed for ExecuteCode {
    const NAME: &str = "execute_code";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };
    const RUNS_ON_REMOTE_WORKER: bool = true;

    fn unavailable(services: &Services) -> Option<String> {
        services.sandbox.unavailable()
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        if self.timeout.is_some_and(|seconds| seconds <= 0.0) {
            return Err(Failure("`timeout` must be above 0 seconds".into()));
        }
        let timeout = self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let executed = context
            .services
            .sandbox
            .execute(
                context.workspace,
                Execution { language: self.language, code: self.code, timeout },
            )
            .await?;

        let ok = executed.exit_code == 0 && !executed.has_conflict();
        let mut notes = executed.notes();
        notes.extend(
            (executed.exit_code != 0).then(|| format!("Exit code {}.", executed.exit_code)),
        );
        notes.extend(
            (!executed.changed.is_empty())
                .then(|| format!("Saved: {}", excerpt(&executed.changed.join(", "), 500))),
        );
        let mut output = executed.output;
        for note in notes {
            output.extend([
                if output.is_empty() || output.ends_with('\n') { "[" } else { "\n[" },
                &note,
                "]\n",
            ]);
        }
        Ok(ToolResult { ok, output, changed: executed.changed, ..ToolResult::default() }
            .with("exit_code", executed.exit_code)
            .with("timed_out", executed.timed_out)
            .with("truncated", executed.truncated)
            .with("out_of_memory", executed.out_of_memory))
    }
}
