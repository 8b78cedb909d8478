//! `delegate_to_agent`: a swarm whose team is one named agent.

use ghostswarm_protocol::{
    Division, Job, MergeSpec, NamedAgent, StrategySpec, ToolResult, excerpt,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    delegate::{DELEGATE_TO_AGENT, artifact_lines, child_job, delegate, would_nest_too_deep},
    is_named,
};
use crate::services::Services;

const ROLE_CHARS: usize = 160;

/// Hand a task to a named specialist agent. Leave `agent` out to list them.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DelegateToAgent {
    agent: Option<String>,
    /// All that it needs: it does not see this conversation
    task: Option<String>,
}

impl Typed for DelegateToAgent {
    const NAME: &str = DELEGATE_TO_AGENT;
    /// After a crash the call is made again, and picks up the same run.
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        services.tool_settings().agents.is_empty().then(|| "the config has no [[agents]]".into())
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let Context { run, path, services, .. } = context;
        let Some(name) = self.agent.filter(|name| !name.is_empty()) else {
            let role = |agent: &NamedAgent| {
                let role = excerpt(agent.instructions.trim(), ROLE_CHARS).replace('\n', " ");
                format!("{}: {role}\n", agent.name)
            };
            let agents = &services.tool_settings().agents;
            return Ok(ToolResult::text(agents.iter().map(role).collect::<String>()));
        };
        let job = child_job(context, self.task.unwrap_or_default())?;
        // The agent is resolved in a recorded step, since the config may change before a replay.
        let resolving = async { Ok(resolve(&name, context).await) };
        let (agent, withheld) =
            run.step(&format!("{path}/agent"), resolving).await?.map_err(Failure)?;
        let merge = MergeSpec { division: Division::Team(vec![agent]), instructions: None };
        let job = Job { strategy: StrategySpec::Merge(merge), samples: 1, ..job };
        let (id, swarm) = delegate(context, job).await?;

        let mut notes = artifact_lines(&swarm);
        if !withheld.is_empty() {
            notes += &format!("\nIt worked without these of its tools: {}", withheld.join(", "));
        }
        let notes = if notes.is_empty() { notes } else { format!("\n\n[{}]", notes.trim_start()) };
        let output = format!("{}{notes}", swarm.text.trim());
        Ok(ToolResult::text(output).with("run_id", id).with("agent", name))
    }
}

/// Returns the named agent, limited to the tools that the caller may use too, and the names of the
/// tools that it loses.
async fn resolve(name: &str, context: &Context<'_>) -> Result<(NamedAgent, Vec<String>), String> {
    let Context { run, services, .. } = context;
    let agent = NamedAgent::find(&services.tool_settings().agents, name)?.clone();
    let names = agent.tools.unwrap_or_default();
    if !names.is_empty() {
        services.until_ready().await;
    }
    let (mut tools, mut withheld) = (Vec::new(), Vec::new());
    for tool in context.tools.all().into_iter().filter(|tool| is_named(&**tool, &names)) {
        let name = tool.spec().name().to_owned();
        let is_usable = context.allows(&*tool)
            && context.tools.unavailable(&*tool).is_none()
            && !would_nest_too_deep(run, &name);
        if is_usable { &mut tools } else { &mut withheld }.push(name);
    }
    Ok((NamedAgent { tools: Some(tools), ..agent }, withheld))
}
