//! Calls of a client's own tools, which end one run and come back answered in the next.
//!
//! The client's history lacks two things that the next run needs: the calls of our own tools that
//! came before, and fields that some servers add to a call and insist on getting back.

use std::mem;

use chrono::Utc;
use sha2::{Digest, Sha256};

use crate::{
    protocol::{Finish, Message, Owner, Reply, Role},
    store::{
        Store, StoreError,
        messages::{self, CallExtras},
    },
};

/// Some servers use the same call ids in every conversation, so the newest user message tells
/// those apart.
pub(super) fn question_tag(messages: &[Message]) -> String {
    messages.iter().rfind(|message| message.role == Role::User).map(tag).unwrap_or_default()
}

fn tag(question: &Message) -> String {
    crate::hex(&Sha256::digest(&*question.content.text())[..8])
}

/// Keeps both under each call's id and the question. The server's fields are kept under the id
/// alone as well, since some clients rewrite the question.
pub(super) fn set_aside(
    store: &Store,
    owner: &Owner,
    reply: &mut Reply,
    mut steps: Vec<Message>,
    question: &str,
) {
    if reply.finish == Finish::Length {
        // A call that was cut short must not be run.
        reply.tool_calls.clear();
    }
    for call in &mut reply.tool_calls {
        let fields = CallExtras {
            tool: call.function.name.clone(),
            on_message: reply.extra.clone(),
            on_call: mem::take(&mut call.extra),
            before: Vec::new(),
        };
        let all = CallExtras { before: mem::take(&mut steps), ..fields.clone() };
        for (key, extras) in [(format!("{}#{question}", call.id), all), (call.id.clone(), fields)] {
            let owner = owner.clone();
            store.queue(move |db| messages::keep_extras(db, &owner, &key, &extras, Utc::now()));
        }
    }
}

/// Puts them back.
pub(super) async fn restore(
    store: &Store,
    owner: &Owner,
    history: &mut Vec<Message>,
) -> Result<(), StoreError> {
    if history.iter().all(|message| message.tool_calls.is_empty()) {
        return Ok(());
    }
    let (mut keys, mut question) = (Vec::new(), String::new());
    for message in &*history {
        if message.role == Role::User {
            question = tag(message);
        }
        keys.extend(
            message
                .tool_calls
                .iter()
                .map(|call| [format!("{}#{question}", call.id), call.id.clone()]),
        );
    }
    let (owner, wanted) = (owner.clone(), keys.concat());
    let mut kept = store.read(move |db| messages::extras(db, &owner, wanted)).await?;
    // From the end, since a key that was used again holds what belongs to its last use.
    for mut message in mem::take(history).into_iter().rev() {
        let mut before = Vec::new();
        for call in message.tool_calls.iter_mut().rev() {
            let [exact, by_id] = keys.pop().unwrap_or_default().map(|key| kept.remove(&key));
            if let Some(extras) = exact.or(by_id).filter(|extras| extras.tool == call.function.name)
            {
                call.extra.extend(extras.on_call);
                message.extra = extras.on_message;
                before.extend(extras.before);
            }
        }
        history.push(message);
        history.extend(before.into_iter().rev());
    }
    history.reverse();
    Ok(())
}
