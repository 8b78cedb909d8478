//! The agent: what answers a prompt, for a chat and for a swarm's worker alike.

mod chat;
mod client_tools;

pub(crate) use chat::Agent;

use crate::{
    llm::{Models, Route},
    protocol::{Prompt, Reply, RunError},
    run::Run,
};

/// Answers a prompt within the run's budgets.
pub(crate) async fn pursue(
    run: &Run,
    models: &Models,
    route: Route<'_>,
    prompt: &Prompt,
) -> Result<Reply, RunError> {
    run.in_time(models.think(run, "turn/0", route, prompt)).await
}
