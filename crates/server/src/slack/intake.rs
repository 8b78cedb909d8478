//! Handles an envelope before it is acknowledged. Slack expects a quick acknowledgement, so this
//! waits for at most one store write and no API call.

use std::sync::Arc;

use ghostswarm_protocol::Owner;
use ghostswarm_store::{
    StoreError, slack as queue,
    slack::{QueueOutcome, QueuedMessage},
};
use serde_json::{Value, json};

use super::{
    approvals,
    bot::Bot,
    envelope::{Envelope, IncomingMessage, Kind},
    reply, threads,
};

const MAX_UNANSWERED: u32 = 1000;

/// Handles an envelope, and returns the payload for its acknowledgement if it needs one.
pub async fn handle(
    bot: &Arc<Bot>,
    me: &str,
    Envelope { r#type, payload, .. }: Envelope,
) -> Result<Option<Value>, StoreError> {
    match r#type {
        Kind::EventsApi => {
            let Some(incoming) = IncomingMessage::of_event(&payload, me) else { return Ok(None) };
            if let Err(refusal) = accept(bot, &incoming).await? {
                reply::post_ephemeral(
                    bot,
                    &incoming.channel,
                    incoming.earlier_thread(),
                    &incoming.user,
                    &refusal,
                );
            }
            Ok(None)
        }
        Kind::SlashCommands => {
            let Some(incoming) = IncomingMessage::of_command(&payload, me) else { return Ok(None) };
            Ok(match accept(bot, &incoming).await? {
                Err(refusal) => Some(json!({"response_type": "ephemeral", "text": refusal})),
                // `in_channel` makes Slack show the command to the channel, which will also see the
                // answer.
                Ok(()) => (!incoming.private).then(|| json!({"response_type": "in_channel"})),
            })
        }
        Kind::Interactive => {
            actix::spawn(approvals::handle_press(bot.clone(), payload));
            Ok(None)
        }
        Kind::Hello | Kind::Disconnect | Kind::Other => Ok(None),
    }
}

/// Queues a message. The inner error is the refusal to show to its author.
async fn accept(
    bot: &Arc<Bot>,
    incoming: &IncomingMessage,
) -> Result<Result<(), String>, StoreError> {
    let (settings, address) = (&bot.config().settings, incoming.address());
    if let Err(why) = address.check(settings) {
        return Ok(Err(format!("I may not answer: {why}. Whoever runs ghostswarm can add it.")));
    }
    let arrival = QueuedMessage {
        id: incoming.id(),
        owner: Owner::new(&settings.spend_as, Some(&address.end_user())),
        thread: incoming.thread_id(),
        address: address.to_string(),
        body: incoming.clone(),
    };
    match bot.runtime.store.write(move |db| queue::accept(db, &arrival, MAX_UNANSWERED)).await? {
        QueueOutcome::Queued => threads::ensure_task(bot, incoming.thread_id()),
        QueueOutcome::Repeated => {}
        QueueOutcome::Full => {
            return Ok(Err("Too many messages are waiting. Ask again later.".into()));
        }
    }
    Ok(Ok(()))
}
