//! A plain call: the client's prompt goes to one model as it is, and the reply comes back as it is.
//! The call has a budget, failover and a record, and no memory, tools or review.

use std::collections::HashSet;

use chrono::Utc;
use ghostswarm_protocol::{ChatOutput, ChatTurn, Message, Role, RunError};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::Run,
};
use ghostswarm_store::{messages, messages::Chain};

use super::{
    attachments::inline_uploads,
    client_tools::{self, CallKeys},
};
use crate::services::Services;

pub(super) async fn call(
    run: &Run,
    services: &Services,
    mut turn: ChatTurn,
) -> Result<ChatOutput, RunError> {
    let history = run.is_stored().then(|| Chain::of(run.owner(), &turn.prompt.messages));
    let call_keys = restore_provider_data(run, services, &mut turn).await?;
    inline_uploads(run, services, &mut turn.prompt).await?;
    let route = Route { pool: PoolName::Main, node: turn.node.as_deref() };
    let models =
        services.models.preferring(turn.preferred_node.as_deref().or(call_keys.node.as_deref()));
    let mut reply = run.with_deadline(models.complete(run, "call", route, &turn.prompt)).await?;
    client_tools::save(&services.store, run, &mut reply, Vec::new(), &call_keys);
    if let Some(mut history) = history {
        let tool_calls = reply.tool_calls.clone();
        history.push(&Message { tool_calls, ..Message::new(Role::Assistant, &reply.text) });
        let id = run.id().clone();
        services.store.queue(move |db| messages::keep(db, &id, &history, Utc::now()));
    }
    Ok(reply.into())
}

/// Gives the history's tool calls back what their provider had added, such as signed thinking.
async fn restore_provider_data(
    run: &Run,
    services: &Services,
    ChatTurn { prompt, anonymous, .. }: &mut ChatTurn,
) -> Result<CallKeys, RunError> {
    let messages = &mut prompt.messages;
    let (count, sent) = (messages.len(), messages.iter().flat_map(call_ids));
    let sent: HashSet<_> = sent.cloned().collect();
    let keys =
        client_tools::restore(&services.store, run.owner(), anonymous.as_ref(), messages).await?;
    // If an agent answered an earlier turn, its own tool calls were put back too.
    if messages.len() > count {
        messages.retain(|message| call_ids(message).all(|id| sent.contains(id)));
    }
    Ok(keys)
}

fn call_ids(message: &Message) -> impl Iterator<Item = &String> {
    message.tool_calls.iter().map(|call| &call.id).chain(&message.tool_call_id)
}
