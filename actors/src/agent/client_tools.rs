//! Calls of a client's own tools, which end one run and come back answered in the next.
//!
//! Some servers add fields to a tool-calling message and refuse the conversation without them.
//! Clients drop fields that they do not know, so we keep them.

use std::mem;

use chrono::Utc;

use crate::{
    protocol::{Finish, Message, Owner, Reply},
    store::{
        Store, StoreError,
        messages::{self, CallExtras},
    },
};

/// Moves the server's own fields from the reply's calls to the store.
pub(super) fn set_aside(store: &Store, owner: &Owner, reply: &mut Reply) {
    if reply.finish == Finish::Length {
        // A call that was cut short must not be run.
        reply.tool_calls.clear();
    }
    for call in &mut reply.tool_calls {
        let extras = CallExtras {
            tool: call.function.name.clone(),
            on_message: reply.extra.clone(),
            on_call: mem::take(&mut call.extra),
        };
        if !(extras.on_message.is_empty() && extras.on_call.is_empty()) {
            let (owner, id) = (owner.clone(), call.id.clone());
            store.queue(move |db| messages::keep_extras(db, &owner, &id, &extras, Utc::now()));
        }
    }
}

/// Puts them back, by call id.
pub(super) async fn restore(
    store: &Store,
    owner: &Owner,
    history: &mut [Message],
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
    let kept = store.read(move |db| messages::extras(db, &owner, ids)).await?;
    for message in history {
        for call in &mut message.tool_calls {
            if let Some(extras) =
                kept.get(&call.id).filter(|extras| extras.tool == call.function.name)
            {
                call.extra.clone_from(&extras.on_call);
                message.extra.clone_from(&extras.on_message);
            }
        }
    }
    Ok(())
}
