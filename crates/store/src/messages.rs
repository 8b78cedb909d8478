//! The `messages` and `summaries` tables.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Content, Message, Owner, Role, RunId};
use rusqlite::{OptionalExtension, params};
use sha2::{Digest, Sha256};

pub use crate::message_tree::Hash;
use crate::{
    Result, Tx,
    columns::{Id, Json, Time},
    message_tree,
};

/// The placeholder for text that has been forgotten.
pub const FORGOTTEN: &str = "[forgotten]";

/// A conversation, hashed so that a history sent again is recognised.
pub struct Chain {
    owner: Owner,
    links: Vec<(Hash, String)>,
    /// The index of the user's newest message.
    last_turn: usize,
}

impl Chain {
    pub fn of(owner: &Owner, messages: &[Message]) -> Self {
        let mut chain = Self { owner: owner.clone(), links: Vec::new(), last_turn: 0 };
        messages.iter().for_each(|message| chain.push(message));
        chain
    }

    /// Returns the hash that identifies the messages up to and including the one at `index`.
    pub fn hash(&self, index: usize) -> Hash {
        self.links[index].0
    }

    pub fn push(&mut self, message: &Message) {
        let origin =
            || hash(&[self.owner.key.as_bytes(), &[0], self.owner.user_or_empty().as_bytes()]);
        let previous = self.links.last().map_or_else(origin, |(hash, _)| *hash);
        // Clients may send the empty text of a tool call message back as null, and they move their
        // cache marks in every turn. Neither may change the hash.
        let mut stored = Cow::Borrowed(message);
        if message.content == Content::None {
            stored.to_mut().content = Content::Text(String::new());
        }
        if message.cache_control.is_some() {
            stored.to_mut().cache_control = None;
        }
        let body = ghostswarm_protocol::to_json(&stored);
        if message.role == Role::User {
            self.last_turn = self.links.len();
        }
        self.links.push((hash(&[&previous, body.as_bytes()]), body));
    }
}

/// Returns the first 16 bytes of the SHA-256 of the concatenated parts.
pub fn hash(parts: &[&[u8]]) -> Hash {
    let digest =
        parts.iter().fold(Sha256::new(), |digest, part| digest.chain_update(part)).finalize();
    std::array::from_fn(|index| digest[index])
}

/// Stores the messages that are new, and makes the chain the run's conversation. It does nothing if
/// the run has been deleted.
pub fn keep(db: &Tx, run: &RunId, chain: &Chain, time: DateTime<Utc>) -> Result<()> {
    if !set_head(db, run, chain.links.last().map(|(hash, _)| *hash))? {
        return Ok(());
    }
    // A forgotten message stays forgotten when a client sends it again in a history, but not when
    // the user says it anew. One that is still stored keeps its hash.
    let mut insert = db.prepare_cached(
        "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET body = excluded.body WHERE ? AND body != excluded.body",
    )?;
    for (index, (hash, body)) in chain.links.iter().enumerate().rev() {
        let previous = index.checked_sub(1).map(|index| chain.links[index].0);
        let (key, user, is_new) =
            (&chain.owner.key, chain.owner.user_or_empty(), index >= chain.last_turn);
        let replaced = if is_new { None } else { replacement(db, &chain.owner, body)? };
        let body = replaced.as_ref().unwrap_or(body);
        if insert.execute(params![hash, previous, key, user, Time(time), body, is_new])? == 0
            && !is_new
        {
            break;
        }
    }
    Ok(())
}

/// Links the run to the chain without its last turn, if those messages are stored.
pub fn keep_earlier_turns(db: &Tx, run: &RunId, chain: &Chain) -> Result<()> {
    let Some(last) = chain.last_turn.checked_sub(1).map(|index| chain.hash(index)) else {
        return Ok(());
    };
    if message_tree::get(db, last)?.is_some() {
        set_head(db, run, Some(last))?;
    }
    Ok(())
}

/// Records what to store in place of a forgotten message, if it comes again in a history.
pub fn keep_replacement(
    db: &Tx,
    owner: &Owner,
    forgotten: &Message,
    replacement: &Message,
) -> Result<()> {
    let (key, user) = (&owner.key, owner.user_or_empty());
    db.prepare_cached("INSERT OR REPLACE INTO forgotten_messages VALUES (?, ?, ?, ?)")?
        .execute(params![key, user, digest_of_text(owner, forgotten), Json(replacement)])
        .map(drop)
}

fn replacement(db: &Tx, owner: &Owner, body: &str) -> Result<Option<String>> {
    let (key, user) = (&owner.key, owner.user_or_empty());
    let mut any =
        db.prepare_cached("SELECT 1 FROM forgotten_messages WHERE key = ? AND user = ?")?;
    let message =
        any.exists(params![key, user])?.then(|| serde_json::from_str(body).ok()).flatten();
    let Some(message) = message else {
        return Ok(None);
    };
    db.prepare_cached(
        "SELECT body FROM forgotten_messages WHERE key = ? AND user = ? AND digest = ?",
    )?
    .query_row(params![key, user, digest_of_text(owner, &message)], |row| row.get(0))
    .optional()
}

fn digest_of_text(owner: &Owner, Message { role, content, tool_calls, .. }: &Message) -> Hash {
    let calls: Vec<_> = tool_calls.iter().map(|call| &call.id).collect();
    hash(&[ghostswarm_protocol::to_json(&(owner, role, content.text().trim(), calls)).as_bytes()])
}

fn set_head(db: &Tx, run: &RunId, head: Option<Hash>) -> Result<bool> {
    let updated = db
        .prepare_cached("UPDATE runs SET head = ? WHERE id = ?")?
        .execute(params![head, Id(run)])?;
    Ok(updated > 0)
}

/// A run's conversation, oldest message first.
pub fn of_run(db: &Tx, owner: &Owner, run: &RunId) -> Result<Vec<Message>> {
    db.prepare_cached(
        "WITH RECURSIVE chain (depth, previous, body) AS (
             SELECT 0, head, NULL FROM runs WHERE id = ? AND key = ? AND user = ?
             UNION ALL
             SELECT depth + 1, messages.previous, messages.body FROM chain JOIN messages ON hash = chain.previous
         ) SELECT body FROM chain WHERE depth > 0 ORDER BY depth DESC",
    )?
    .query_map(params![Id(run), owner.key, owner.user_or_empty()], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
    .collect()
}

pub fn keep_summary(
    db: &Tx,
    run: &RunId,
    hash: Hash,
    text: &str,
    time: DateTime<Utc>,
) -> Result<()> {
    db.prepare_cached(
        "INSERT OR REPLACE INTO summaries SELECT ?, key, user, ?, ?, id FROM runs WHERE id = ?",
    )?
    .execute(params![hash, Time(time), text, Id(run)])
    .map(drop)
}

/// Returns the summary that covers most of a chain, and how many messages it covers. No owner is
/// needed, because the hashes depend on it.
pub fn latest_summary(db: &Tx, hashes: &[Hash]) -> Result<Option<(usize, String)>> {
    let mut select = db.prepare_cached("SELECT text FROM summaries WHERE hash = ?")?;
    let found = |(index, hash)| {
        select.query_row([hash], |row| Ok((index + 1, row.get(0)?))).optional().transpose()
    };
    hashes.iter().enumerate().rev().find_map(found).transpose()
}
