//! What is done with an envelope before it is acknowledged: at most one write, and no call.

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

/// Gives the payload of the acknowledgement, if it is to have one.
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
                // This shows the channel the command that it is about to see the answer to.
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

/// Queues a message, or gives what to tell its writer.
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
