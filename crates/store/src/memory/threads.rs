//! The `threads` table: conversations and documents.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Document, MemoryId};
use rusqlite::{OptionalExtension, Row, params};

use super::{OwnerIdRange, items::Digest, links};
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

/// Returns the conversation with this name, creating it if there is none.
pub fn conversation(
    db: &Tx,
    id_range: OwnerIdRange,
    name: &str,
    time: DateTime<Utc>,
) -> Result<MemoryId> {
    let found = db
        .prepare_cached("SELECT id FROM threads WHERE owner = ? AND is_document = 0 AND name = ?")?
        .query_row(params![id_range.number, name], |row| columns::id(row, 0))
        .optional()?;
    found.map_or_else(|| add(db, id_range, name, time, None), Ok)
}

/// Starts a document, which stays hidden until it is published.
pub fn draft(
    db: &Tx,
    id_range: OwnerIdRange,
    name: &str,
    time: DateTime<Utc>,
    digest: Digest,
) -> Result<MemoryId> {
    add(db, id_range, name, time, Some(digest))
}

fn add(
    db: &Tx,
    id_range: OwnerIdRange,
    name: &str,
    time: DateTime<Utc>,
    digest: Option<Digest>,
) -> Result<MemoryId> {
    let id = id_range.next_id(db)?;
    db.prepare_cached("INSERT INTO threads VALUES (?1, ?2, ?3, ?4, NOT ?3, 0, ?5, ?6)")?
        .execute(params![Id(id), id_range.number, digest.is_some(), name, Time(time), digest])
        .map(|_| id)
}

/// Makes a draft visible. Hides and returns the visible document that had the same name, if any.
pub fn publish(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    name: &str,
) -> Result<Option<MemoryId>> {
    let before = named(db, id_range, name)?.map(|(document, _)| document.id);
    db.prepare_cached("UPDATE threads SET whole = (id = ?1) WHERE id IN (?1, ?2)")?
        .execute(params![Id(id), Id(before)])?;
    before.iter().try_for_each(|before| links::pass_on(db, *before, id))?;
    Ok(before)
}

pub fn name(db: &Tx, id: MemoryId) -> Result<Option<String>> {
    db.prepare_cached("SELECT name FROM threads WHERE id = ?")?
        .query_row([Id(id)], |row| row.get(0))
        .optional()
}

pub fn is_document(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM threads WHERE id = ? AND owner = ? AND is_document AND whole")?
        .exists(params![Id(id), id_range.number])
}

/// Hides a document. Returns false if there is no such document.
pub fn hide(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<bool> {
    db.prepare_cached(
        "UPDATE threads SET whole = 0 WHERE id = ? AND owner = ? AND is_document AND whole",
    )?
    .execute(params![Id(id), id_range.number])
    .map(|changed| changed > 0)
}

pub fn remove(db: &Tx, id: MemoryId) -> Result<()> {
    db.prepare_cached("DELETE FROM threads WHERE id = ?")?.execute([Id(id)]).map(drop)
}

/// The drafts and hidden documents of all owners.
pub fn hidden(db: &Tx) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT id FROM threads WHERE NOT whole")?
        .query_map([], |row| columns::id(row, 0))?
        .collect()
}

pub fn named(db: &Tx, id_range: OwnerIdRange, name: &str) -> Result<Option<(Document, Digest)>> {
    db.prepare_cached(
        "SELECT * FROM threads WHERE owner = ? AND is_document = 1 AND name = ? AND whole",
    )?
    .query_row(params![id_range.number, name], |row| Ok((document(row)?, row.get("digest")?)))
    .optional()
}

/// Lists the visible documents, oldest first.
pub fn documents(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Document>> {
    db.prepare_cached("SELECT * FROM threads WHERE id > ? AND id <= ? AND is_document AND whole ORDER BY id LIMIT ?")?
        .query_map(params![Id(after.max(id_range.lower_bound())), Id(id_range.last()), limit], document)?
        .collect()
}

fn document(row: &Row<'_>) -> Result<Document> {
    Ok(Document {
        id: columns::id(row, "id")?,
        name: row.get("name")?,
        passages: row.get("length")?,
        time: row.get::<_, Time>("time")?.0,
    })
}
