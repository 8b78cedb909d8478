//! The `create_skill` tool, by which a model writes a new script tool.

use ghostswarm_protocol::{Script, Skill, SkillStatus, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::validation::validate_script;
use crate::{
    services::Services,
    tools::{
        Access, Context, FOUND_FIELD, Failure, LastingChange, OpensUrls, Safety, TextSource,
        ToolLookup, Typed, UserData, code::ExecuteCode, memory,
    },
};

/// Make a new tool for this user from a Python script, or replace one that you made. It is kept
/// only if its test passes.
#[derive(Deserialize, JsonSchema)]
pub(in crate::tools) struct CreateSkill {
    name: String,
    description: String,
    /// A JSON Schema of type object
    parameters: Map<String, Value>,
    /// Python. It finds its arguments in the dict ARGS, and prints its result
    code: String,
    /// Python, run in an empty folder. run(**arguments) gives what the script printed: assert on it
    test: String,
}

impl Typed for CreateSkill {
    const NAME: &str = "create_skill";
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
        memory::unavailable(services).or_else(|| ExecuteCode::unavailable(services))
    }

    async fn run(
        self,
        Context { run, services, tools, .. }: &Context<'_>,
    ) -> Result<ToolResult, Failure> {
        let Self { name, description, parameters, code, test } = self;
        let script =
            Script { name: name.clone(), description, parameters: parameters.into(), code, test };
        if let Err(refusal) = validate_script(run, services, *tools, &script).await? {
            return Err(Failure(format!("no tool was made: {refusal}")));
        }
        let Skill { id, status, .. } = services.memory.add_tool(run.owner(), script).await?;
        let result = if status == SkillStatus::Active {
            ToolResult::text(format!("Its test passed. `{name}` is now one of the user's tools."))
                .with(FOUND_FIELD, [name])
        } else {
            ToolResult::text("Its test passed. It can be called once a person accepts it.")
        };
        Ok(result.with("id", id).with("status", status))
    }
}

/// Whether a script may be tested in the background, where nobody could approve that.
pub(crate) fn can_test_without_approval(tools: &dyn ToolLookup) -> bool {
    tools
        .find(CreateSkill::NAME)
        .is_some_and(|tool| tools.unavailable(&*tool).is_none() && !tools.needs_approval(&*tool))
}
