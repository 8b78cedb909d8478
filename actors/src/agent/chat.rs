//! The `Agent` actor. It owns one chat turn and ends with it. If it dies, that run fails.

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, fut::wrap_future};
use chrono::Utc;

use super::{client_tools, pursue};
use crate::{
    llm::{Models, PoolName, Route},
    protocol::{ChatOutput, ChatTurn, Message, Output, Reply, Role, RunError},
    run::{Run, Ticket},
    store::{
        Store,
        messages::{self, Chain},
    },
};

pub(crate) struct Agent;

impl Actor for Agent {
    type Context = Context<Self>;
}

impl Agent {
    /// Starts on the calling arbiter, so that tokens reach the connection without changing threads.
    pub fn launch(ticket: Ticket, turn: ChatTurn, models: Models, store: Store) {
        Self::create(|ctx| {
            let work = ticket.drive(async move |run| answer(run, turn, &models, &store).await);
            ctx.spawn(wrap_future(work).map(|_, _, ctx: &mut Context<Self>| ctx.stop()));
            Self
        });
    }
}

async fn answer(
    run: &Run,
    turn: ChatTurn,
    models: &Models,
    store: &Store,
) -> Result<Output, RunError> {
    let ChatTurn { mut prompt, node, housekeeping } = turn;
    let mut conversation = Chain::of(run.owner(), &prompt.messages);
    client_tools::restore(store, run.owner(), &mut prompt.messages).await?;

    let route = Route { pool: PoolName::Main, node: node.as_deref() };
    let mut reply = pursue(run, models, route, &prompt).await?;

    client_tools::set_aside(store, run.owner(), &mut reply);
    let Reply { text, thinking, finish, tool_calls, .. } = reply;
    if !housekeeping {
        conversation.push(&Message {
            tool_calls: tool_calls.clone(),
            ..Message::new(Role::Assistant, &text)
        });
        let id = run.id().clone();
        store.queue(move |db| messages::keep(db, &id, &conversation, Utc::now()));
    }
    Ok(Output::Chat(ChatOutput { text, thinking, finish_reason: finish, tool_calls }))
}
