//! Conversations. No table holds them: each is a chain of messages that no later turn continues.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Message, Owner, Role, RunId, excerpt};
use rusqlite::params;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Result, Tx,
    columns::{Id, Time},
    message_tree,
    messages::{FORGOTTEN, Hash},
};

const MAX_CONVERSATIONS: usize = 50;
const MAX_TURNS: u32 = 500;
const TITLE_CHARS: usize = 100;

#[derive(Debug, Serialize, ToSchema)]
pub struct Conversation {
    /// The id of the conversation's last run.
    pub id: RunId,
    /// The start of the user's first message.
    pub title: String,
    pub updated_at: DateTime<Utc>,
    /// The turns, oldest first.
    pub turns: Vec<ConversationTurn>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConversationTurn {
    pub run_id: RunId,
    /// The index of the turn's reply among the conversation's messages.
    pub message: usize,
}

/// Lists an owner's most recent conversations, newest first.
pub fn recent(db: &Tx, owner: &Owner) -> Result<Vec<Conversation>> {
    let mut runs = db.prepare_cached(
        "SELECT id, created_at, head FROM runs WHERE key = ? AND user = ? AND parent IS NULL
         AND head IS NOT NULL ORDER BY id DESC LIMIT ?",
    )?;
    let runs = runs.query_map(params![owner.key, owner.user_or_empty(), MAX_TURNS], |row| {
        <(Id<RunId>, Time, Hash)>::try_from(row)
    })?;
    let mut found = Vec::<Conversation>::new();
    // For each message that has been seen: its conversation, and its index there.
    let mut places = HashMap::<Hash, (usize, usize)>::new();
    for run in runs {
        let (Id(run_id), Time(updated_at), head) = run?;
        if !places.contains_key(&head) && found.len() < MAX_CONVERSATIONS {
            let chain = chain(db, head)?;
            for (index, hash) in chain.iter().enumerate() {
                places.entry(*hash).or_insert((found.len(), index));
            }
            let (id, title) = (run_id.clone(), title(db, &chain)?);
            found.push(Conversation { id, title, updated_at, turns: Vec::new() });
        }
        if let Some(&(conversation, message)) = places.get(&head) {
            found[conversation].turns.push(ConversationTurn { run_id, message });
        }
    }
    found.iter_mut().for_each(|conversation| conversation.turns.reverse());
    Ok(found)
}

/// Returns the hashes of a conversation's messages, oldest first.
fn chain(db: &Tx, head: Hash) -> Result<Vec<Hash>> {
    let (mut chain, mut next) = (Vec::new(), Some(head));
    while let Some(hash) = next {
        chain.push(hash);
        next = message_tree::previous(db, hash)?;
    }
    chain.reverse();
    Ok(chain)
}

fn title(db: &Tx, chain: &[Hash]) -> Result<String> {
    for hash in chain {
        let found = message_tree::get(db, *hash)?.map(|node| node.message);
        if let Some(Message { role: Role::User, content, .. }) = found
            && content.text() != FORGOTTEN
        {
            return Ok(excerpt(content.text().trim(), TITLE_CHARS));
        }
    }
    Ok(String::new())
}
