//! The `messages` table as a tree. Conversations that begin alike share their first messages, and a
//! run's `head` is the last message of its conversation.

use ghostswarm_protocol::{Message, Owner, RunId};
use rusqlite::{OptionalExtension, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json},
};

/// Identifies a message together with its owner and all messages before it.
pub type Hash = [u8; 16];

#[derive(Clone, Debug)]
pub struct Node {
    pub hash: Hash,
    pub previous: Option<Hash>,
    pub message: Message,
}

pub fn get(db: &Tx, hash: Hash) -> Result<Option<Node>> {
    db.prepare_cached("SELECT previous, body FROM messages WHERE hash = ?")?
        .query_row([hash], |row| {
            Ok(Node { hash, previous: row.get(0)?, message: row.get::<_, Json<_>>(1)?.0 })
        })
        .optional()
}

pub fn previous(db: &Tx, hash: Hash) -> Result<Option<Hash>> {
    db.prepare_cached("SELECT previous FROM messages WHERE hash = ?")?
        .query_row([hash], |row| row.get(0))
        .optional()
        .map(Option::flatten)
}

pub fn children(db: &Tx, hash: Hash) -> Result<Vec<Hash>> {
    db.prepare_cached("SELECT hash FROM messages WHERE previous = ?")?
        .query_map([hash], |row| row.get(0))?
        .collect()
}

/// Returns every occurrence of this message in an owner's conversations. A client that changes its
/// system prompt between turns stores its history again each time.
pub fn copies(db: &Tx, owner: &Owner, message: &Message) -> Result<Vec<Hash>> {
    db.prepare_cached(
        "SELECT hash FROM messages
         WHERE key = ?1 AND user = ?2 AND substr(body, 1, 64) = substr(?3, 1, 64) AND body = ?3",
    )?
    .query_map(params![owner.key, owner.user_or_empty(), Json(message)], |row| row.get(0))?
    .collect()
}

pub fn head(db: &Tx, run: &RunId) -> Result<Option<Hash>> {
    db.prepare_cached("SELECT head FROM runs WHERE id = ?")?
        .query_row([Id(run)], |row| row.get(0))
        .optional()
        .map(Option::flatten)
}

/// The runs whose conversation ends with this message, oldest first.
pub fn runs_ending_at(db: &Tx, hash: Hash) -> Result<Vec<RunId>> {
    db.prepare_cached("SELECT id FROM runs WHERE head = ? ORDER BY +id")?
        .query_map([hash], |row| columns::id(row, 0))?
        .collect()
}

pub fn replace(db: &Tx, hash: Hash, message: &Message) -> Result<()> {
    db.prepare_cached("UPDATE messages SET body = ? WHERE hash = ?")?
        .execute(params![Json(message), hash])
        .map(drop)
}

/// Deletes a former head and the messages before it, stopping at one that another conversation
/// uses.
pub fn remove_unused(db: &Tx, mut next: Option<Hash>) -> Result<()> {
    let mut delete = db.prepare_cached(
        "DELETE FROM messages WHERE hash = ?1
         AND NOT EXISTS (SELECT 1 FROM runs WHERE head = ?1)
         AND NOT EXISTS (SELECT 1 FROM messages WHERE previous = ?1) RETURNING previous",
    )?;
    while let Some(hash) = next {
        next = delete.query_row([hash], |row| row.get(0)).optional()?.flatten();
    }
    Ok(())
}
