//! Carries a run's taint to the runs that will read its answer: later turns of its conversation,
//! and the next firing of its schedule.
//!
//! A client sends its history again in every turn, and may have shortened or reworded it. So a
//! tainted turn is stored under several tags, and any one of them in a history is enough.

use ghostswarm_memory::own_words;
use ghostswarm_protocol::{Message, Owner, Role, RunError, ToolCall};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{Store, messages, taint, taint::Tag};

use crate::services::Services;

/// An answer is recognised by this many of its last letters. A shorter answer is too common to
/// identify a turn.
const ANSWER_LETTERS: usize = 40;
/// Only a call id of this length identifies a turn, since some servers use the same short ids in
/// every conversation.
const UNIQUE_ID_BYTES: usize = 16;
/// Each turn passes its taint to the next, so only the newest need to be looked for.
const MESSAGES_LOOKED_UP: usize = 50;

/// Stores the turn's tags when it is dropped, if the run is tainted by then. A turn that fails or
/// is cancelled may still have streamed text to its client.
pub(crate) struct TaintedTurn<'a> {
    run: &'a Run,
    services: &'a Services,
    tags: Vec<Tag>,
}

impl<'a> TaintedTurn<'a> {
    /// Taints a root run if an earlier turn in `messages` was tainted. The messages must be as the
    /// client sent them.
    pub async fn begin(
        run: &'a Run,
        services: &'a Services,
        messages: &[Message],
    ) -> Result<Self, RunError> {
        if !run.id().is_root() {
            return Ok(Self { run, services, tags: Vec::new() });
        }
        let (store, (earlier, asked)) = (&services.store, tags_of(run.owner(), messages));
        run.inherit_urls(services.unstored_turns().find(&earlier).unwrap_or_default());
        if !earlier.is_empty() {
            let turn = store.read_committed(move |db| taint::tagged(db, &earlier)).await?;
            run.inherit_taint(store, turn.into_iter().collect()).await?;
        }
        inherit_from_last_firing(run, store).await?;
        if run.is_tainted() {
            allow_given_urls(run, messages);
        }
        Ok(Self { run, services, tags: vec![asked] })
    }

    pub fn end(mut self, answer: &str, calls: &[ToolCall]) {
        self.tags.extend(reply_tags(self.run.owner(), answer, calls));
    }
}

impl Drop for TaintedTurn<'_> {
    fn drop(&mut self) {
        let Self { run, services, .. } = *self;
        if !run.id().is_root() || !run.is_tainted() {
            return;
        }
        let (id, tags) = (run.id().clone(), std::mem::take(&mut self.tags));
        if run.is_stored() {
            services.store.queue(move |db| taint::tag_turn(db, &id, &tags));
        } else {
            services.unstored_turns().add(tags, run.newest_urls());
        }
    }
}

/// Taints a scheduled run if the schedule's previous run was tainted, since it is shown that run's
/// result.
pub(crate) async fn inherit_from_last_firing(run: &Run, store: &Store) -> Result<(), RunError> {
    if !run.id().is_root() || !run.is_resumable() {
        return Ok(());
    }
    let id = run.id().clone();
    let last = store.read_committed(move |db| taint::last_firing(db, &id)).await?;
    run.inherit_taint(store, last.into_iter().collect()).await
}

/// Allows the URLs that the user wrote, and those that the client's own tools found.
pub(super) fn allow_given_urls(run: &Run, messages: &[Message]) {
    let mut arguments = String::new();
    for message in messages {
        let text = message.content.text();
        match message.role {
            Role::System | Role::User => run.allow_urls(&own_words(&text)),
            Role::Assistant => {
                let calls = message.tool_calls.iter().map(|call| &*call.function.arguments);
                arguments = calls.collect::<Vec<_>>().join("\n");
                run.deny_urls(&arguments);
            }
            Role::Tool => run.allow_found(&text, &run.model_arguments(&arguments)),
        }
    }
}

/// The tags of the earlier turns, newest first, and the tag of the turn that `messages` ask for.
fn tags_of(owner: &Owner, messages: &[Message]) -> (Vec<Tag>, Tag) {
    let (mut asked, mut earlier) = (tag(owner, "user", b""), Vec::new());
    let first_looked_up = messages.len().saturating_sub(MESSAGES_LOOKED_UP);
    for (index, message) in messages.iter().enumerate() {
        let text = message.content.text();
        // A turn that was cut short may have left no reply in the history.
        if index > 0 && index >= first_looked_up && messages[index - 1].role == Role::User {
            earlier.push(asked);
        }
        match message.role {
            Role::User => asked = tag(owner, "user", &[&asked, text.trim().as_bytes()].concat()),
            Role::Assistant if index >= first_looked_up => {
                earlier.extend(reply_tags(owner, &text, &message.tool_calls));
            }
            _ => {}
        }
    }
    earlier.reverse();
    (earlier, asked)
}

fn reply_tags(owner: &Owner, answer: &str, calls: &[ToolCall]) -> Vec<Tag> {
    let letters = answer.chars().rev().filter(|character| character.is_alphanumeric());
    let ending: String = letters.take(ANSWER_LETTERS).collect();
    let is_distinct = ending.chars().count() == ANSWER_LETTERS;
    let calls = calls.iter().filter(|call| call.id.len() >= UNIQUE_ID_BYTES);
    let calls = calls.map(|call| tag(owner, "call", call.id.as_bytes()));
    calls.chain(is_distinct.then(|| tag(owner, "answer", ending.as_bytes()))).collect()
}

fn tag(owner: &Owner, kind: &str, content: &[u8]) -> Tag {
    let scope = ghostswarm_protocol::to_json(&(&owner.key, owner.user_or_empty(), kind));
    messages::hash(&[scope.as_bytes(), content])
}
