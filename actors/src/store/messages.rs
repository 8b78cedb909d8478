//! The `messages`, `summaries` and `call_extras` tables.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use rusqlite::{Connection, OptionalExtension, Result, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::columns::{Json, Time};
use crate::protocol::{Extra, Message, Owner, RunId};

pub type Hash = [u8; 16];

/// A conversation, hashed so that a history sent again is recognised.
pub struct Chain {
    owner: Owner,
    links: Vec<(Hash, String)>,
}

impl Chain {
    pub fn of(owner: &Owner, messages: &[Message]) -> Self {
        let mut chain = Self { owner: owner.clone(), links: Vec::new() };
        messages.iter().for_each(|message| chain.push(message));
        chain
    }

    /// Stands for the messages up to and including that one.
    pub fn hash(&self, index: usize) -> Hash {
        self.links[index].0
    }

    pub fn push(&mut self, message: &Message) {
        let origin =
            || hash(&[self.owner.key.as_bytes(), &[0], self.owner.user_or_empty().as_bytes()]);
        let previous = self.links.last().map_or_else(origin, |(hash, _)| *hash);
        let body = crate::to_json(message);
        self.links.push((hash(&[&previous, body.as_bytes()]), body));
    }
}

fn hash(parts: &[&[u8]]) -> Hash {
    let digest =
        parts.iter().fold(Sha256::new(), |digest, part| digest.chain_update(part)).finalize();
    std::array::from_fn(|index| digest[index])
}

/// Stores the messages that are new, and makes the chain the run's conversation.
pub fn keep(db: &Connection, run: &RunId, chain: &Chain, time: DateTime<Utc>) -> Result<()> {
    let mut insert =
        db.prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING")?;
    for (index, (hash, body)) in chain.links.iter().enumerate().rev() {
        let previous = index.checked_sub(1).map(|index| chain.links[index].0);
        let known = insert.execute(params![
            hash,
            previous,
            chain.owner.key,
            chain.owner.user_or_empty(),
            Time(time),
            body
        ])? == 0;
        if known {
            // So that a pruning which is under way spares it, and all before it.
            db.prepare_cached("UPDATE messages SET time = ? WHERE hash = ?")?
                .execute(params![Time(time), hash])?;
            break;
        }
    }
    db.prepare_cached("UPDATE runs SET head = ? WHERE id = ?")?
        .execute(params![chain.links.last().map(|(hash, _)| hash), run])
        .map(drop)
}

/// A run's conversation, oldest message first.
pub fn of_run(db: &Connection, owner: &Owner, run: &RunId) -> Result<Vec<Message>> {
    db.prepare_cached(
        "WITH RECURSIVE chain (depth, previous, body) AS (
             SELECT 0, head, NULL FROM runs WHERE id = ? AND key = ? AND user = ?
             UNION ALL
             SELECT depth + 1, messages.previous, messages.body FROM chain JOIN messages ON hash = chain.previous
         ) SELECT body FROM chain WHERE depth > 0 ORDER BY depth DESC",
    )?
    .query_map(params![run, owner.key, owner.user_or_empty()], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
    .collect()
}

pub fn keep_summary(
    db: &Connection,
    owner: &Owner,
    hash: Hash,
    text: &str,
    time: DateTime<Utc>,
) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO summaries VALUES (?, ?, ?, ?, ?)")?
        .execute(params![hash, owner.key, owner.user_or_empty(), Time(time), text])
        .map(drop)
}

/// The summary that covers most of a chain, and how many messages that is. The hashes of a chain
/// are its owner's alone.
pub fn latest_summary(db: &Connection, hashes: &[Hash]) -> Result<Option<(usize, String)>> {
    let mut select = db.prepare_cached("SELECT text FROM summaries WHERE hash = ?")?;
    let found = |(index, hash)| {
        select.query_row([hash], |row| Ok((index + 1, row.get(0)?))).optional().transpose()
    };
    hashes.iter().enumerate().rev().find_map(found).transpose()
}

/// What a model server added to a tool call, and to the message that held it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallExtras {
    pub tool: String,
    pub on_message: Extra,
    pub on_call: Extra,
    /// The calls of our own tools that came before it in its run, and their results.
    pub before: Vec<Message>,
}

pub fn keep_extras(
    db: &Connection,
    owner: &Owner,
    call_id: &str,
    extras: &CallExtras,
    time: DateTime<Utc>,
) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO call_extras VALUES (?, ?, ?, ?, ?)")?
        .execute(params![owner.key, owner.user_or_empty(), call_id, Time(time), Json(extras)])
        .map(drop)
}

pub fn extras(
    db: &Connection,
    owner: &Owner,
    call_ids: Vec<String>,
) -> Result<HashMap<String, CallExtras>> {
    let mut select = db.prepare_cached(
        "SELECT body FROM call_extras WHERE key = ? AND user = ? AND call_id = ?",
    )?;
    let mut found = HashMap::new();
    for id in call_ids {
        if let Some(Json(extras)) = select
            .query_row(params![owner.key, owner.user_or_empty(), id], |row| row.get(0))
            .optional()?
        {
            found.insert(id, extras);
        }
    }
    Ok(found)
}
