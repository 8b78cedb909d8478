//! Handles an envelope before it is acknowledged. Slack expects a quick acknowledgement, so this
//! waits for at most one store write and no API call.

use std::sync::Arc;

use ghostswarm_protocol::Owner;
use ghostswarm_store::{
    StoreError, slack as queue,
    slack::{Arrival, Intake},
};
use serde_json::{Value, json};

use super::{
    approvals,
    bot::Bot,
    envelope::{Asked, Envelope, Kind},
    reply, threads,
};

const MOST_UNANSWERED: u32 = 1000;

/// Handles an envelope, and returns the payload for its acknowledgement if it needs one.
pub async fn take(
    bot: &Arc<Bot>,
    me: &str,
    Envelope { r#type, payload, .. }: Envelope,
) -> Result<Option<Value>, StoreError> {
    match r#type {
        Kind::EventsApi => {
            let Some(asked) = Asked::of_event(&payload, me) else { return Ok(None) };
            if let Err(refusal) = accept(bot, &asked).await? {
                reply::whisper(bot, &asked.channel, asked.earlier_thread(), &asked.user, &refusal);
            }
            Ok(None)
        }
        Kind::SlashCommands => {
            let Some(asked) = Asked::of_command(&payload, me) else { return Ok(None) };
            Ok(match accept(bot, &asked).await? {
                Err(refusal) => Some(json!({"response_type": "ephemeral", "text": refusal})),
                // `in_channel` makes Slack show the command to the channel, which will also see the
                // answer.
                Ok(()) => (!asked.private).then(|| json!({"response_type": "in_channel"})),
            })
        }
        Kind::Interactive => {
            actix::spawn(approvals::pressed(bot.clone(), payload));
            Ok(None)
        }
        Kind::Hello | Kind::Disconnect | Kind::Other => Ok(None),
    }
}

/// Queues a message. The inner error is the refusal to show to its author.
async fn accept(bot: &Arc<Bot>, asked: &Asked) -> Result<Result<(), String>, StoreError> {
    let (settings, address) = (&bot.setup().settings, asked.address());
    if let Err(why) = address.check(settings) {
        return Ok(Err(format!("I may not answer: {why}. Whoever runs ghostswarm can add it.")));
    }
    let arrival = Arrival {
        id: asked.id(),
        owner: Owner::new(&settings.spend_as, Some(&address.end_user())),
        thread: asked.thread_id(),
        address: address.to_string(),
        body: asked.clone(),
    };
    match bot.runtime.store.write(move |db| queue::accept(db, &arrival, MOST_UNANSWERED)).await? {
        Intake::Queued => threads::attend(bot, asked.thread_id()),
        Intake::Repeated => {}
        Intake::Full => return Ok(Err("Too many messages are waiting. Ask again later.".into())),
    }
    Ok(Ok(()))
}
