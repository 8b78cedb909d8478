//! Calls of a client's own tools, which end one run and come back answered in the next.
//!
//! The client's history lacks two things that the next run needs: the calls of our own tools that
//! came before, and fields that some servers add to a call and insist on getting back.

use std::mem;

use chrono::Utc;

use crate::{
    protocol::{Finish, Message, Owner, Reply},
    store::{
        Store, StoreError,
        messages::{self, CallExtras},
    },
};

/// Keeps both under the ids of the reply's calls.
pub(super) fn set_aside(store: &Store, owner: &Owner, reply: &mut Reply, mut steps: Vec<Message>) {
    if reply.finish == Finish::Length {
        // A call that was cut short must not be run.
        reply.tool_calls.clear();
    }
    for call in &mut reply.tool_calls {
        let extras = CallExtras {
            tool: call.function.name.clone(),
            on_message: reply.extra.clone(),
            on_call: mem::take(&mut call.extra),
            before: mem::take(&mut steps),
        };
        // Written even when empty, since some servers use the same ids again.
        let (owner, id) = (owner.clone(), call.id.clone());
        store.queue(move |db| messages::keep_extras(db, &owner, &id, &extras, Utc::now()));
    }
}

/// Puts them back.
pub(super) async fn restore(
    store: &Store,
    owner: &Owner,
    history: &mut Vec<Message>,
) -> Result<(), StoreError> {
    let ids: Vec<_> = history
        .iter()
        .flat_map(|message| &message.tool_calls)
        .map(|call| call.id.clone())
        .collect();
    if ids.is_empty() {
        return Ok(());
    }
    let owner = owner.clone();
    let mut kept = store.read(move |db| messages::extras(db, &owner, ids)).await?;
    // From the end, since an id that was used again holds what belongs to its last use.
    for mut message in mem::take(history).into_iter().rev() {
        let mut before = Vec::new();
        for call in &mut message.tool_calls {
            if let Some(extras) =
                kept.remove(&call.id).filter(|extras| extras.tool == call.function.name)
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
