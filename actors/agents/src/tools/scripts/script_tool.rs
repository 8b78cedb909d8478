//! The [`Tool`] that runs one of an owner's scripts in the sandbox.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_memory::skills::FAILURES_TO_RETIRE;
use ghostswarm_protocol::{
    MemoryId, Owner, RunError, Script, ToolDeclaration, ToolResult, structured::Format,
};
use ghostswarm_runs::sandbox::Language;
use serde_json::Value;

use super::{
    program,
    validation::{parameters, validate_script},
};
use crate::{
    services::Services,
    tools::{Access, Context, Failure, Spec, Tool, ToolLookup, Typed, code::ExecuteCode},
};

struct ScriptTool {
    spec: Spec,
    id: MemoryId,
    script: Script,
    /// Only an imported tool can have a schema that does not compile.
    parameters: Result<Format, String>,
}

/// Loads the owner's script tools, except those whose name one of `server_tools` has.
pub(in crate::tools) async fn load(
    services: &Services,
    server_tools: &dyn ToolLookup,
    owner: &Owner,
) -> Result<Vec<Arc<dyn Tool>>, RunError> {
    let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
    if services.memory.check_enabled().is_err() {
        return Ok(tools);
    }
    for (id, script) in services.memory.tools(owner).await? {
        // Names can clash after an import, or when an MCP server was added later.
        if server_tools.find(&script.name).is_some() {
            continue;
        }
        let spec = Spec {
            declaration: ToolDeclaration::server_tool(
                &script.name,
                &script.description,
                &script.parameters,
            ),
            aliases: Vec::new(),
            uses: &[ExecuteCode::NAME],
            access: Access::AtMostOnce,
            offered_by_default: false,
            safety: ExecuteCode::SAFETY,
            runs_on_remote_worker: false,
        };
        let parameters = parameters(&script).await?;
        tools.push(Arc::new(ScriptTool { spec, id, script, parameters }));
    }
    Ok(tools)
}

impl ScriptTool {
    async fn run(&self, context: &Context<'_>, arguments: Value) -> Result<ToolResult, Failure> {
        let Context { run, services, tools, .. } = context;
        let (memory, owner, name) = (&services.memory, run.owner(), &self.script.name);
        self.validate_arguments(&arguments).map_err(Failure)?;
        let gone = || Failure(format!("the tool `{name}` has been retired or replaced"));
        if !memory.is_proven(owner, self.id).await?.ok_or_else(gone)? {
            let verdict = validate_script(run, services, *tools, &self.script).await?;
            memory.note_test(owner, self.id, verdict.is_ok()).await?;
            if let Err(refusal) = verdict {
                let text = format!("the tool `{name}` did not run, and is retired: {refusal}");
                return Ok(ToolResult::failure(text).with("retired", true));
            }
        }

        let code = program::call(&self.script.code, &arguments);
        let mut result = ExecuteCode::of(Language::Python, code).run(context).await?;
        if memory.note_call(owner, self.id, result.ok).await? {
            result.output += &format!(
                "[`{name}` has failed {FAILURES_TO_RETIRE} times in a row, and is retired. Do without it, or mend it with create_skill.]\n"
            );
            result = result.with("retired", true);
        }
        Ok(result)
    }
}

impl Tool for ScriptTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, services: &Services) -> Option<String> {
        self.parameters.as_ref().err().cloned().or_else(|| ExecuteCode::unavailable(services))
    }

    fn validate_arguments(&self, arguments: &Value) -> Result<(), String> {
        self.parameters.as_ref()?.check(arguments)
    }

    fn call<'a>(
        &'a self,
        context: &'a Context<'a>,
        arguments: Value,
    ) -> LocalBoxFuture<'a, ToolResult> {
        self.run(context, arguments)
            .map(|result| result.unwrap_or_else(|Failure(why)| ToolResult::failure(why)))
            .boxed_local()
    }
}
