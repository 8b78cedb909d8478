//! Calls of a client's own tools. Such a call ends one run, and its result arrives with the next.
//!
//! The client's history lacks two things that the next run needs: the calls of our own tools that
//! came before, and fields that some servers add to a call and insist on getting back.

use std::mem;

use ghostswarm_protocol::{Anonymous, Finish, Message, Owner, Reply, Role, ToolCall, to_json};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{Store, StoreError, call_extras::CallExtras};
use sha2::{Digest, Sha256};

/// Derives storage keys that tell apart the calls of different conversations, since some servers
/// use the same call ids in all of them.
pub(crate) struct CallKeys {
    /// A hash of the newest user message.
    tag: String,
    /// Anonymous chats all have one owner, so their calls are told apart by the whole history. The
    /// first hash is with the system prompt, and the second without it.
    histories: Option<[Sha256; 2]>,
    /// The node that wrote the history's last reply, if that reply called tools.
    pub node: Option<String>,
}

impl CallKeys {
    fn new(anonymous: Option<&Anonymous>) -> Self {
        let start = |chat: &Anonymous| Sha256::new().chain_update(to_json(&chat.conversation));
        Self {
            tag: String::new(),
            histories: anonymous.map(|chat| [start(chat), start(chat)]),
            node: None,
        }
    }

    fn read(&mut self, message: &Message) {
        if message.role == Role::User {
            self.tag = hex::encode(&Sha256::digest(&*message.content.text())[..8]);
        }
        if let Some([with_system, without_system]) = &mut self.histories {
            let said = to_json(&(message.role, &message.content));
            with_system.update(&said);
            if message.role != Role::System {
                without_system.update(&said);
            }
        }
    }

    /// The keys under which a call's extras are stored, the most exact first. The last key ignores
    /// the user's message, since some clients rewrite that.
    fn keys(&self, ToolCall { id, function, .. }: &ToolCall) -> Vec<String> {
        let Some(histories) = &self.histories else {
            return vec![format!("{id}#{}", self.tag), id.clone()];
        };
        let arguments = Sha256::new().chain_update(&function.arguments);
        let hashes = histories.iter().cloned().chain([arguments]).enumerate();
        hashes
            .map(|(rank, hash)| format!("{id}@{rank}{}", hex::encode(&hash.finalize()[..16])))
            .collect()
    }
}

/// Stores the earlier `steps` and the model server's extra fields under each of a call's keys. The
/// last, least exact key gets only the extra fields.
pub(crate) fn save(
    store: &Store,
    run: &Run,
    reply: &mut Reply,
    mut steps: Vec<Message>,
    call_keys: &CallKeys,
) {
    if reply.finish == Finish::Length {
        // A call that was cut short must not be run.
        reply.tool_calls.clear();
    }
    for call in &mut reply.tool_calls {
        let fields = CallExtras {
            tool: call.function.name.clone(),
            on_message: reply.provider_data.clone(),
            on_call: mem::take(&mut call.extra),
            before: Vec::new(),
            node: reply.node.clone(),
        };
        let all = CallExtras { before: mem::take(&mut steps), ..fields.clone() };
        let keys = call_keys.keys(call);
        let last = keys.len() - 1;
        for (rank, key) in keys.into_iter().enumerate() {
            let extras = if rank == last { &fields } else { &all }.clone();
            // A key that two anonymous chats have used must give neither of them anything.
            let may_collide = call_keys.histories.is_some() && rank > 0;
            let stored_for = (run.owner(), run.is_stored().then(|| run.id()));
            store.keep_extras(stored_for, key, extras, may_collide);
        }
    }
}

/// Puts what [`save`] stored back into a client's history. Returns the keys for the calls of the
/// turn that follows it.
pub(crate) async fn restore(
    store: &Store,
    owner: &Owner,
    anonymous: Option<&Anonymous>,
    history: &mut Vec<Message>,
) -> Result<CallKeys, StoreError> {
    let (mut keys, mut call_keys) = (Vec::new(), CallKeys::new(anonymous));
    for message in &*history {
        keys.extend(message.tool_calls.iter().map(|call| call_keys.keys(call)));
        call_keys.read(message);
    }
    if keys.is_empty() {
        return Ok(call_keys);
    }
    let mut kept = store.extras(owner, keys.concat()).await?;
    let mut is_last_reply = true;
    // Go backwards, since a key that was used twice holds what belongs to its last use.
    for mut message in mem::take(history).into_iter().rev() {
        let mut before = Vec::new();
        for call in message.tool_calls.iter_mut().rev() {
            let found = keys.pop().unwrap_or_default().into_iter().map(|key| kept.remove(&key));
            let best = found.reduce(Option::or).flatten();
            if let Some(extras) = best.filter(|extras| extras.tool == call.function.name) {
                call.extra.extend(extras.on_call);
                message.provider_data = extras.on_message;
                before.extend(extras.before);
                if is_last_reply {
                    call_keys.node = extras.node;
                }
            }
        }
        is_last_reply &= message.role != Role::Assistant;
        history.push(message);
        history.extend(before.into_iter().rev());
    }
    history.reverse();
    Ok(call_keys)
}
