//! Calls of a client's own tools, which end one run and come back answered in the next.
//!
//! The client's history lacks two things that the next run needs: the calls of our own tools that
//! came before, and fields that some servers add to a call and insist on getting back.

use std::mem;

use ghostswarm_protocol::{Anonymous, Finish, Message, Owner, Reply, Role, ToolCall, to_json};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{Store, StoreError, call_extras::CallExtras};
use sha2::{Digest, Sha256};

/// Tells apart the calls of different conversations, since some servers use the same ids in all.
pub(super) struct Question {
    /// A hash of the newest user message.
    tag: String,
    /// Anonymous chats all have one owner, so their calls are told apart by the whole history. The
    /// first hash is with the system prompt, and the second without it.
    histories: Option<[Sha256; 2]>,
}

impl Question {
    fn new(anonymous: Option<&Anonymous>) -> Self {
        let start = |chat: &Anonymous| Sha256::new().chain_update(to_json(&chat.conversation));
        Self { tag: String::new(), histories: anonymous.map(|chat| [start(chat), start(chat)]) }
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

    /// The keys of what is kept for a call, the most exact first. The last does without the
    /// question, since some clients rewrite that.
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

/// Keeps both under each call's keys. Its last key gets only the server's fields.
pub(super) fn set_aside(
    store: &Store,
    run: &Run,
    reply: &mut Reply,
    mut steps: Vec<Message>,
    question: &Question,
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
        let keys = question.keys(call);
        let last = keys.len() - 1;
        for (rank, key) in keys.into_iter().enumerate() {
            let extras = if rank == last { &fields } else { &all }.clone();
            // A key that two anonymous chats have used must give neither of them anything.
            let may_be_anothers = question.histories.is_some() && rank > 0;
            let keeper = (run.owner(), run.is_stored().then(|| run.id()));
            store.keep_extras(keeper, key, extras, may_be_anothers);
        }
    }
}

/// Puts them back, and gives the question that the history ends with.
pub(super) async fn restore(
    store: &Store,
    owner: &Owner,
    anonymous: Option<&Anonymous>,
    history: &mut Vec<Message>,
) -> Result<Question, StoreError> {
    let (mut keys, mut question) = (Vec::new(), Question::new(anonymous));
    for message in &*history {
        keys.extend(message.tool_calls.iter().map(|call| question.keys(call)));
        question.read(message);
    }
    if keys.is_empty() {
        return Ok(question);
    }
    let mut kept = store.extras(owner, keys.concat()).await?;
    // From the end, since a key that was used again holds what belongs to its last use.
    for mut message in mem::take(history).into_iter().rev() {
        let mut before = Vec::new();
        for call in message.tool_calls.iter_mut().rev() {
            let found = keys.pop().unwrap_or_default().into_iter().map(|key| kept.remove(&key));
            let best = found.reduce(Option::or).flatten();
            if let Some(extras) = best.filter(|extras| extras.tool == call.function.name) {
                call.extra.extend(extras.on_call);
                message.extra = extras.on_message;
                before.extend(extras.before);
            }
        }
        history.push(message);
        history.extend(before.into_iter().rev());
    }
    history.reverse();
    Ok(question)
}
