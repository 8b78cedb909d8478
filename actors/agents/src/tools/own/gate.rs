//! What a script must pass to be a tool, whoever wrote it.

use std::fmt;

use ghostswarm_protocol::{RunError, Script, abridged, structured::Format};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Executed, Execution, Language},
};

use super::{CreateSkill, program};
use crate::tools::{Scratch, Toolbox, Typed};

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

/// Whether a script can be tested where there is nobody to approve that.
pub(crate) fn may_test_unasked(toolbox: &Toolbox) -> bool {
    toolbox.find(CreateSkill::NAME).is_some_and(|tool| {
        toolbox.unavailable(&*tool).is_none() && !toolbox.needs_approval(&*tool)
    })
}

/// It changes nothing. An error says that the script could not be tested, not that it is at fault.
pub(crate) async fn gate(
    run: &Run,
    toolbox: &Toolbox,
    script: &Script,
) -> Result<Result<(), Refusal>, RunError> {
    let refused = |why: String| Ok(Err(Refusal { why, output: String::new() }));
    if let Some(why) = toolbox.memory.tool_fault(run.owner(), script).await? {
        return refused(why);
    }
    toolbox.settled().await;
    if toolbox.find(&script.name).is_some() {
        return refused(format!("the server has a tool `{}`; choose another name", script.name));
    }
    let parameters = match parameters(script).await? {
        Ok(parameters) => parameters,
        Err(why) => return refused(why),
    };

    let tested = test(run, toolbox, &script.code, &script.test).await?;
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
    if test(run, toolbox, "", &script.test).await?.exit_code == 0 {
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

/// The script runs in a process of its own, so it cannot end the test.
async fn test(run: &Run, toolbox: &Toolbox, code: &str, test: &str) -> Result<Executed, RunError> {
    let execution =
        Execution { language: Language::Python, code: program::test(code, test), timeout: None };
    Scratch::new(run, toolbox).await?.execute(execution, &[]).await
}
