//! Refusing work before it is a run.

use super::Runtime;
use crate::{
    llm::{PoolName, Route},
    lock,
    protocol::{Batch, RunError, Work},
    run::NewRun,
    sandbox::Workspace,
    swarm,
};

impl Runtime {
    /// Refuses work that no node could serve, or that names a tool or a path that cannot work.
    pub async fn check(&self, new: &NewRun, work: &Work) -> Result<(), RunError> {
        let priced = {
            let settings = lock(&self.run_settings);
            new.budget.within(settings.budget).usd.is_some()
                || settings.keys.get(&new.owner.key).is_some_and(|limits| limits.on_money())
        };
        let (pool, node, prompt, tools, files) = match work {
            Work::Chat(turn) => (
                PoolName::Main,
                &turn.node,
                &turn.prompt,
                turn.tools.as_deref().unwrap_or_default(),
                &turn.files,
            ),
            Work::Swarm(job) | Work::Batch(Batch { job, .. }) => {
                if let Some(check) = &job.check {
                    swarm::admit(check, &self.toolbox).await?;
                }
                (
                    swarm::pool_for(job.check.is_some()),
                    &job.node,
                    &job.prompt,
                    &job.tools[..],
                    &job.files,
                )
            }
            _ => return Ok(()),
        };
        let route = Route { pool, node: node.as_deref() };
        self.models.check(route, prompt, priced)?;
        if !tools.is_empty() && !self.models.limits(route).takes_tools {
            return Err(RunError::invalid(
                "tools",
                "the node cannot use tools: it is the built-in model, or has `tool_calls = \"off\"`",
            ));
        }
        files.iter().flatten().try_for_each(|(path, _)| Workspace::normal_path(path).map(drop))?;
        self.toolbox.check(tools).await
    }
}
