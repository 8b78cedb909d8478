//! `delegate_to_agent`: a swarm whose team is one named agent.

use ghostswarm_protocol::{Job, NamedAgent, StrategyName, ToolResult, excerpt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, Toolbox, Typed,
    delegate::{child_job, delegate, made, would_nest_too_deep},
    is_named,
};

const ROLE_CHARS: usize = 160;

/// Hand a task to a named specialist agent. Leave `agent` out to list them.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DelegateToAgent {
    agent: Option<String>,
    /// All that it needs: it does not see this conversation
    task: Option<String>,
}

impl Typed for DelegateToAgent {
    const NAME: &str = "delegate_to_agent";
    /// After a crash the call is made again, and picks up the same run.
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = true;

    fn unavailable(toolbox: &Toolbox) -> Option<String> {
        toolbox.settings().agents.is_empty().then(|| "the config has no [[agents]]".into())
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let Context { run, path, toolbox, .. } = context;
        let Some(name) = self.agent.filter(|name| !name.is_empty()) else {
            let role = |agent: &NamedAgent| {
                let role = excerpt(agent.instructions.trim(), ROLE_CHARS).replace('\n', " ");
                format!("{}: {role}\n", agent.name)
            };
            let agents = &toolbox.settings().agents;
            return Ok(ToolResult::text(agents.iter().map(role).collect::<String>()));
        };
        let job = child_job(context, self.task.unwrap_or_default())?;
        // A step, since the config may have changed before a replay.
        let resolving = async { Ok(resolve(&name, context).await) };
        let (agent, withheld) =
            run.step(&format!("{path}/agent"), resolving).await?.map_err(Failure)?;
        let job = Job { strategy: StrategyName::Merge, samples: 1, agents: vec![agent], ..job };
        let (id, swarm) = delegate(context, job).await?;

        let mut notes = made(&swarm);
        if !withheld.is_empty() {
            notes += &format!("\nIt worked without these of its tools: {}", withheld.join(", "));
        }
        let notes = if notes.is_empty() { notes } else { format!("\n\n[{}]", notes.trim_start()) };
        let output = format!("{}{notes}", swarm.text.trim());
        Ok(ToolResult::text(output).with("run_id", id).with("agent", name))
    }
}

/// The agent with only those of its tools that the caller may use too, and the names of the rest.
async fn resolve(name: &str, context: &Context<'_>) -> Result<(NamedAgent, Vec<String>), String> {
    let Context { run, toolbox, .. } = context;
    let agent = NamedAgent::find(&toolbox.settings().agents, name)?.clone();
    let names = agent.tools.unwrap_or_default();
    if !names.is_empty() {
        toolbox.settled().await;
    }
    let (mut tools, mut withheld) = (Vec::new(), Vec::new());
    for tool in toolbox.all().filter(|tool| is_named(&**tool, &names)) {
        let name = tool.spec().name().to_owned();
        let is_usable = context.allows(&*tool)
            && toolbox.unavailable(&*tool).is_none()
            && !would_nest_too_deep(run, &name);
        if is_usable { &mut tools } else { &mut withheld }.push(name);
    }
    Ok((NamedAgent { tools: Some(tools), ..agent }, withheld))
}
