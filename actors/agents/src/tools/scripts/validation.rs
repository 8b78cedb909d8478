//! The validation that a script must pass to become a tool, whoever wrote it.

use std::fmt;

use ghostswarm_protocol::{RunError, Script, abridged, structured::Format};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Executed, Execution, Language},
};

use super::program;
use crate::{
    services::Services,
    tools::{CheckWorkspace, ToolLookup},
};

const SHOWN_OUTPUT_BYTES: usize = 3000;

pub(crate) struct Refusal {
    pub why: String,
    /// What the test printed, if it failed.
    output: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}\n{}", self.why, self.output).trim_end())
    }
}

/// Validates a script and runs its test, without storing anything. The outer error means that the
/// script could not be tested, not that it is at fault.
pub(crate) async fn validate_script(
    run: &Run,
    services: &Services,
    tools: &dyn ToolLookup,
    script: &Script,
) -> Result<Result<(), Refusal>, RunError> {
    let refused = |why: String| Ok(Err(Refusal { why, output: String::new() }));
    if let Some(why) = services.memory.tool_rejection(run.owner(), script).await? {
        return refused(why);
    }
    services.until_ready().await;
    if tools.find(&script.name).is_some() {
        return refused(format!("the server has a tool `{}`; choose another name", script.name));
    }
    let parameters = match parameters(script).await? {
        Ok(parameters) => parameters,
        Err(why) => return refused(why),
    };

    let tested = test(run, services, &script.code, &script.test).await?;
    let (output, calls) = program::read_test(&tested.output);
    if tested.exit_code != 0 {
        let mut lines = vec![abridged(output.trim(), SHOWN_OUTPUT_BYTES)];
        lines.extend(tested.notes());
        return Ok(Err(Refusal { why: "its test failed".into(), output: lines.join("\n") }));
    }
    if calls.is_empty() {
        return refused("its test has no call of `run` that works".into());
    }
    if let Some(why) = calls.iter().find_map(|arguments| parameters.check(arguments).err()) {
        return refused(format!("its test passes arguments that `parameters` refuses: {why}"));
    }
    if test(run, services, "", &script.test).await?.exit_code == 0 {
        return refused(
            "its test passes against an empty script too; assert on what the script does".into(),
        );
    }
    Ok(Ok(()))
}

pub(super) async fn parameters(script: &Script) -> Result<Result<Format, String>, RunError> {
    let compiled = Format::by_schema(&script.parameters).await?;
    Ok(compiled.map_err(|why| format!("`parameters` is a schema that cannot be used: {why}")))
}

/// Runs a script's test. The script runs in a process of its own, so it cannot end the test early.
async fn test(
    run: &Run,
    services: &Services,
    code: &str,
    test: &str,
) -> Result<Executed, RunError> {
    let execution =
        Execution { language: Language::Python, code: program::test(code, test), timeout: None };
    CheckWorkspace::new(run, services).await?.execute(execution, &[]).await
}
