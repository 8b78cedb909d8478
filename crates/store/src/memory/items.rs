//! The `memories` table.

use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, MemoryKind, Role};
use rusqlite::{OptionalExtension, Row, params};

use super::{
    OwnerIdRange,
    backlog::{self, IndexTask},
    words::{self, Corpus},
};
use crate::{
    Result, Tx, columns,
    columns::{Id, Named, Time},
};

pub type Digest = [u8; 16];

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: MemoryKind,
    pub time: DateTime<Utc>,
    pub role: Option<Role>,
    pub name: Option<String>,
    pub source_id: Option<String>,
    pub digest: Option<Digest>,
    pub text: String,
}

impl Item {
    pub fn new(kind: MemoryKind, time: DateTime<Utc>, text: String) -> Self {
        Self { kind, time, role: None, name: None, source_id: None, digest: None, text }
    }
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub id: MemoryId,
    pub item: Item,
    /// The name of the memory's conversation or document.
    pub thread: Option<String>,
}

/// The fields of a memory that ranking needs.
#[derive(Clone, Debug)]
pub struct RankingFields {
    pub id: MemoryId,
    pub thread: Option<MemoryId>,
    pub position: i64,
    pub time: DateTime<Utc>,
    pub words: u32,
    pub name: Option<String>,
}

/// Stores and indexes a memory, at the end of its thread, and queues it for embedding.
pub fn add(
    db: &Tx,
    id_range: OwnerIdRange,
    thread: Option<MemoryId>,
    item: &Item,
    terms: &[String],
) -> Result<MemoryId> {
    let id = id_range.next_id(db)?;
    let role = item.role.map(<&str>::from);
    db.prepare_cached("INSERT INTO memories VALUES (?1, ?2, ?3, (SELECT length FROM threads WHERE id = ?3), ?4, ?5, ?6, ?7, ?8, ?9, ?10)")?
        .execute(params![Id(id), item.kind.as_str(), Id(thread), Time(item.time), role, item.name, item.source_id, item.digest, terms.len(), item.text])?;
    let grown = db
        .prepare_cached("UPDATE threads SET length = length + 1 WHERE id = ?")?
        .execute([Id(thread)])?;
    if thread.is_some() && grown == 0 {
        return Err(rusqlite::Error::QueryReturnedNoRows);
    }
    words::add(db, id_range, Corpus::of(item.kind), id, terms)?;
    // A summary's vector would be near all that it covers, and push those down.
    if item.kind != MemoryKind::Summary {
        backlog::add(db, IndexTask::Embed, id, DateTime::UNIX_EPOCH)?;
    }
    Ok(id)
}

/// Removes a memory with its vector, its fact or skill, and its indexing tasks. The name of a
/// conversation or a speaker is removed with its last message.
pub fn remove(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<bool> {
    let found = db
        .prepare_cached("SELECT kind, words, thread, name FROM memories WHERE id = ?")?
        .query_row([Id(id)], |row| {
            <(Named<_>, _, Id<Option<MemoryId>>, Option<String>)>::try_from(row)
        })
        .optional()?;
    let Some((Named(kind), length, Id(thread), name)) = found.filter(|_| id_range.holds(id)) else {
        return Ok(false);
    };
    words::remove(db, id_range, Corpus::of(kind), id, length)?;
    db.prepare_cached("DELETE FROM memories WHERE id = ?")?.execute([Id(id)])?;
    db.prepare_cached(
        "DELETE FROM threads WHERE id = ?1 AND NOT is_document
         AND NOT EXISTS (SELECT 1 FROM memories WHERE thread = ?1)",
    )?
    .execute([Id(thread)])?;
    if let Some(speaker) = name.filter(|_| kind == MemoryKind::Message) {
        db.prepare_cached(
            "DELETE FROM speakers WHERE owner = ?1 AND name = ?2 AND NOT EXISTS (
                 SELECT 1 FROM memories WHERE id >> 32 = ?1 AND name = ?2 AND kind = 'message')",
        )?
        .execute(params![id_range.number, speaker])?;
    }
    Ok(true)
}

/// Replaces a message's text, and queues it for embedding again.
pub fn rewrite(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    text: &str,
    terms: &[String],
) -> Result<()> {
    let length = db
        .prepare_cached("SELECT words FROM memories WHERE id = ?")?
        .query_row([Id(id)], |row| row.get(0))
        .optional()?;
    let Some(length) = length else { return Ok(()) };
    words::remove(db, id_range, Corpus::Episodes, id, length)?;
    words::add(db, id_range, Corpus::Episodes, id, terms)?;
    db.prepare_cached("UPDATE memories SET text = ?, words = ? WHERE id = ?")?.execute(params![
        text,
        terms.len(),
        Id(id)
    ])?;
    db.prepare_cached("DELETE FROM vectors WHERE id = ?")?.execute([Id(id)])?;
    backlog::add(db, IndexTask::Embed, id, DateTime::UNIX_EPOCH)
}

pub fn is_users_message(db: &Tx, id: MemoryId) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM memories WHERE id = ? AND role = 'user'")?.exists([Id(id)])
}

/// The memories that follow this one in its thread, in order.
pub fn later_in_thread(db: &Tx, id: MemoryId) -> Result<Vec<Stored>> {
    db.prepare_cached(&format!(
        "{STORED} WHERE thread = (SELECT thread FROM memories WHERE id = ?1)
         AND place > (SELECT place FROM memories WHERE id = ?1) ORDER BY place"
    ))?
    .query_map([Id(id)], stored)?
    .collect()
}

pub fn with_digest(
    db: &Tx,
    id_range: OwnerIdRange,
    digest: Digest,
) -> Result<Option<(MemoryId, DateTime<Utc>)>> {
    db.prepare_cached("SELECT id, time FROM memories WHERE id >> 32 = ? AND digest = ?")?
        .query_row(params![id_range.number, digest], |row| {
            Ok((columns::id(row, 0)?, row.get::<_, Time>(1)?.0))
        })
        .optional()
}

/// The id and the text of each memory whose digest is in a range, in the order of the digests.
pub fn with_digests(
    db: &Tx,
    id_range: OwnerIdRange,
    digests: RangeInclusive<Digest>,
) -> Result<Vec<(MemoryId, String)>> {
    db.prepare_cached(
        "SELECT id, text FROM memories WHERE id >> 32 = ? AND digest BETWEEN ? AND ? ORDER BY digest",
    )?
    .query_map(params![id_range.number, digests.start(), digests.end()], |row| Ok((columns::id(row, 0)?, row.get(1)?)))?
    .collect()
}

/// Returns the newest of the user's messages from `start` up to, but not including, `end`.
pub fn user_messages_between(
    db: &Tx,
    id_range: OwnerIdRange,
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    limit: u32,
) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT id FROM memories WHERE id >> 32 = ? AND role = 'user' AND time >= ? AND time < ? ORDER BY time DESC LIMIT ?")?
        .query_map(params![id_range.number, Time(start), Time(end), limit], |row| columns::id(row, 0))?
        .collect()
}

/// Whether a message is a short question and nothing else.
pub fn is_only_a_question(db: &Tx, id: MemoryId) -> Result<bool> {
    db.prepare_cached("SELECT EXISTS (SELECT 1 FROM memories WHERE id = ? AND kind = 'message' AND words < 20 AND text GLOB '*[?？]' AND text NOT GLOB '*[.!。！]*')")?
        .query_row([Id(id)], |row| row.get(0))
}

/// Whether the messages around this one involve only the assistant and this message's speaker.
pub fn is_to_assistant(db: &Tx, id: MemoryId) -> Result<bool> {
    db.prepare_cached(
        "SELECT max(other.role = 'assistant') AND NOT max(coalesce(other.name != this.name, FALSE))
         FROM memories this JOIN memories other
         ON other.thread = this.thread AND other.place BETWEEN this.place - 10 AND this.place + 10
         WHERE this.id = ? AND other.kind = 'message'",
    )?
    .query_row([Id(id)], |row| row.get::<_, Option<bool>>(0).map(Option::unwrap_or_default))
}

pub fn set_time(db: &Tx, id: MemoryId, time: DateTime<Utc>) -> Result<()> {
    db.prepare_cached("UPDATE memories SET time = ? WHERE id = ?")?
        .execute(params![Time(time), Id(id)])
        .map(drop)
}

const STORED: &str =
    "SELECT m.id, kind, m.time, role, m.name, source_id, m.digest, text, t.name, whole
                      FROM memories m LEFT JOIN threads t ON t.id = thread";

pub fn get(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Stored>> {
    Ok(get_with_visibility(db, id_range, id)?.map(|(stored, _)| stored))
}

/// Like [`get`], but leaves out a passage of a document that is being stored or removed.
pub fn get_visible(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Stored>> {
    Ok(get_with_visibility(db, id_range, id)?.filter(|(_, whole)| *whole).map(|(stored, _)| stored))
}

fn get_with_visibility(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
) -> Result<Option<(Stored, bool)>> {
    db.prepare_cached(&format!("{STORED} WHERE m.id = ? AND m.id >> 32 = ?"))?
        .query_row(params![Id(id), id_range.number], |row| {
            Ok((stored(row)?, row.get::<_, Option<bool>>(9)? != Some(false)))
        })
        .optional()
}

/// Lists messages and steps, oldest first.
pub fn episodes(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Stored>> {
    db.prepare_cached(&format!("{STORED} WHERE m.id > ? AND m.id <= ? AND kind IN ('message', 'step') ORDER BY m.id LIMIT ?"))?
        .query_map(params![Id(after.max(id_range.lower_bound())), Id(id_range.last()), limit], stored)?
        .collect()
}

/// Lists summaries, oldest first.
pub fn summaries(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Stored>> {
    db.prepare_cached(&format!(
        "{STORED} WHERE m.id > ? AND m.id <= ? AND kind = 'summary' ORDER BY m.id LIMIT ?"
    ))?
    .query_map(params![Id(after.max(id_range.lower_bound())), Id(id_range.last()), limit], stored)?
    .collect()
}

/// Returns the first `limit` memories of a thread.
pub fn of_thread(db: &Tx, thread: MemoryId, limit: u32) -> Result<Vec<Stored>> {
    db.prepare_cached(&format!("{STORED} WHERE thread = ? ORDER BY place LIMIT ?"))?
        .query_map(params![Id(thread), limit], stored)?
        .collect()
}

/// A message's text, and if it is an answer, that of the message before it.
pub fn with_question(db: &Tx, id: MemoryId) -> Result<Vec<String>> {
    db.prepare_cached(
        "SELECT other.text FROM memories this JOIN memories other
         ON other.thread = this.thread AND other.place BETWEEN this.place - (this.role IS 'assistant') AND this.place
         WHERE this.id = ? AND this.kind = 'message'",
    )?
    .query_map([Id(id)], |row| row.get(0))?
    .collect()
}

/// Returns a memory, and those within `reach` positions of it in its conversation.
pub fn around(db: &Tx, id: MemoryId, reach: u32) -> Result<Vec<RankingFields>> {
    let placed = |row: &Row<'_>| {
        Ok(RankingFields {
            id: columns::id(row, 0)?,
            thread: columns::id(row, 1)?,
            position: row.get::<_, Option<_>>(2)?.unwrap_or_default(),
            time: row.get::<_, Time>(3)?.0,
            words: row.get(4)?,
            name: row.get(5)?,
        })
    };
    let found = db
        .prepare_cached("SELECT id, thread, place, time, words, name, kind IN ('message', 'step') FROM memories WHERE id = ?")?
        .query_row([Id(id)], |row| Ok((placed(row)?, row.get(6)?)))
        .optional()?;
    match found {
        Some((RankingFields { thread: Some(thread), position, .. }, true)) => db
            .prepare_cached("SELECT id, thread, place, time, words, name FROM memories WHERE thread = ?1 AND place BETWEEN ?2 - ?3 AND ?2 + ?3")?
            .query_map(params![Id(thread), position, reach], placed)?
            .collect(),
        alone => Ok(alone.into_iter().map(|(placed, _)| RankingFields { thread: None, ..placed }).collect()),
    }
}

fn stored(row: &Row<'_>) -> Result<Stored> {
    let item = Item {
        kind: row.get::<_, Named<_>>(1)?.0,
        time: row.get::<_, Time>(2)?.0,
        role: row.get::<_, Option<Named<_>>>(3)?.map(|role| role.0),
        name: row.get(4)?,
        source_id: row.get(5)?,
        digest: row.get(6)?,
        text: row.get(7)?,
    };
    Ok(Stored { id: columns::id(row, 0)?, item, thread: row.get(8)? })
}
