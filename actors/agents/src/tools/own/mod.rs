//! An owner's own tools: scripts that have passed the [`gate`].

mod create;
mod gate;
mod program;
mod shape;

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_memory::skills::FAILURES_TO_RETIRE;
use ghostswarm_protocol::{
    Declaration, MemoryId, Owner, RunError, Script, ToolResult, structured::Format,
};
use ghostswarm_runs::sandbox::Language;
use serde_json::Value;

pub(super) use self::{create::CreateSkill, shape::note_skill};
pub(crate) use self::{
    gate::{gate, may_test_unasked},
    shape::note_code,
};
use super::{Access, Context, Failure, Spec, Tool, Toolbox, Typed, code::ExecuteCode};

struct Own {
    spec: Spec,
    id: MemoryId,
    script: Script,
    /// Only an imported tool can have a schema that does not compile.
    parameters: Result<Format, String>,
}

impl Toolbox {
    /// It reads the store, so ask only for a run that has memory, and a name that `find` lacks.
    pub(crate) async fn own(&self, owner: &Owner) -> Result<Vec<Arc<dyn Tool>>, RunError> {
        let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
        if self.memory.check_enabled().is_err() {
            return Ok(tools);
        }
        for (id, script) in self.memory.tools(owner).await? {
            // An import, or an MCP server that came later, can make a clash.
            if self.find(&script.name).is_some() {
                continue;
            }
            let spec = Spec {
                declaration: Declaration::ours(
                    &script.name,
                    &script.description,
                    &script.parameters,
                ),
                aliases: Vec::new(),
                uses: &[ExecuteCode::NAME],
                access: Access::Writes,
                common: false,
            };
            let parameters = gate::parameters(&script).await?;
            tools.push(Arc::new(Own { spec, id, script, parameters }));
        }
        Ok(tools)
    }

    /// One of the server's tools, or else of the owner's.
    pub async fn find_for(
        &self,
        owner: &Owner,
        name: &str,
    ) -> Result<Option<Arc<dyn Tool>>, RunError> {
        match self.find(name) {
            None => Ok(self.own(owner).await?.into_iter().find(|own| own.spec().answers_to(name))),
            shared => Ok(shared),
        }
    }
}

impl Own {
    async fn run(&self, context: &Context<'_>, arguments: Value) -> Result<ToolResult, Failure> {
        let Context { run, toolbox, .. } = context;
        let (memory, owner, name) = (&toolbox.memory, run.owner(), &self.script.name);
        self.check(&arguments).map_err(Failure)?;
        let gone = || Failure(format!("the tool `{name}` has been retired or replaced"));
        if !memory.is_proven(owner, self.id).await?.ok_or_else(gone)? {
            let verdict = gate(run, toolbox, &self.script).await?;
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

impl Tool for Own {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, toolbox: &Toolbox) -> Option<String> {
        self.parameters.as_ref().err().cloned().or_else(|| ExecuteCode::unavailable(toolbox))
    }

    fn check(&self, arguments: &Value) -> Result<(), String> {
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
