//! The `memory_journal` table: what awaits embedding or fact extraction.

use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner};
use rusqlite::{OptionalExtension, params};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexTask {
    Embed = 0,
    Extract = 1,
}

pub fn add(db: &Tx, task: IndexTask, id: MemoryId, due: DateTime<Utc>) -> Result<()> {
    db.prepare_cached(
        "INSERT OR IGNORE INTO memory_journal SELECT id, ?, ?, 0 FROM memories WHERE id = ?",
    )?
    .execute(params![task as u8, Time(due), Id(id)])
    .map(drop)
}

/// Removes a task. Returns false if it was not queued.
pub fn remove(db: &Tx, task: IndexTask, id: MemoryId) -> Result<bool> {
    db.prepare_cached("DELETE FROM memory_journal WHERE id = ? AND chore = ?")?
        .execute(params![Id(id), task as u8])
        .map(|rows| rows > 0)
}

/// Returns the next memory that is due after `after`, wrapping around to the first. A caller that
/// continues from the end of an owner's range serves owners in turn.
pub fn next_due(
    db: &Tx,
    task: IndexTask,
    after: MemoryId,
    now: DateTime<Utc>,
) -> Result<Option<MemoryId>> {
    if earliest(db, task)?.is_none_or(|due| now < due) {
        return Ok(None);
    }
    let mut select = db.prepare_cached(
        "SELECT id FROM memory_journal INDEXED BY memory_journal_by_chore WHERE chore = ? AND id > ? AND due <= ? ORDER BY id LIMIT 1",
    )?;
    let mut from = |id: MemoryId| {
        select
            .query_row(params![task as u8, Id(id), Time(now)], |row| columns::id(row, 0))
            .optional()
            .transpose()
    };
    from(after).or_else(|| from(MemoryId(0))).transpose()
}

/// Returns the owners that have a task which has never failed. It costs one index seek for each
/// owner.
pub fn owners_waiting(db: &Tx, task: IndexTask) -> Result<Vec<Owner>> {
    let mut select = db.prepare_cached(
        "SELECT id FROM memory_journal INDEXED BY memory_journal_by_chore WHERE chore = ? AND id > ? AND tries = 0 ORDER BY id LIMIT 1",
    )?;
    let (mut owners, mut after) = (Vec::new(), MemoryId(0));
    while let Some(id) =
        select.query_row(params![task as u8, Id(after)], |row| columns::id(row, 0)).optional()?
    {
        owners.extend(OwnerIdRange::holding(db, id)?.map(|(owner, _)| owner));
        after = OwnerIdRange::end_of_range(id);
    }
    Ok(owners)
}

pub fn earliest(db: &Tx, task: IndexTask) -> Result<Option<DateTime<Utc>>> {
    db.prepare_cached("SELECT min(due) FROM memory_journal WHERE chore = ?")?
        .query_row([task as u8], |row| Ok(row.get::<_, Option<Time>>(0)?.map(|time| time.0)))
}

/// Returns an owner's tasks from `first` on that are due or have never failed, each with its number
/// of failures.
pub fn batch(
    db: &Tx,
    id_range: OwnerIdRange,
    task: IndexTask,
    first: MemoryId,
    now: DateTime<Utc>,
    limit: usize,
) -> Result<Vec<(MemoryId, u32)>> {
    db.prepare_cached("SELECT id, tries FROM memory_journal WHERE id BETWEEN ? AND ? AND chore = ? AND (due <= ? OR tries = 0) ORDER BY id LIMIT ?")?
        .query_map(params![Id(first), Id(id_range.last()), task as u8, Time(now), limit], |row| Ok((columns::id(row, 0)?, row.get(1)?)))?
        .collect()
}

/// Postpones a range of tasks. With `failed`, each counts one more failure.
pub fn postpone(
    db: &Tx,
    task: IndexTask,
    ids: RangeInclusive<MemoryId>,
    due: DateTime<Utc>,
    failed: bool,
) -> Result<()> {
    db.prepare_cached("UPDATE memory_journal SET tries = tries + ?, due = max(due, ?) WHERE id BETWEEN ? AND ? AND +chore = ?")?
        .execute(params![failed, Time(due), Id(ids.start()), Id(ids.end()), task as u8])
        .map(drop)
}

/// Makes postponed tasks due again: all embeddings, and the extractions that have failed.
pub fn retry(db: &Tx) -> Result<()> {
    db.execute("UPDATE memory_journal SET due = 0 WHERE due > 0 AND (tries > 0 OR chore = 0)", [])
        .map(drop)
}

/// Returns whether any of an owner's memories up to `last` is due for embedding by `time`, or
/// `None` if none of them awaits embedding.
pub fn unembedded(
    db: &Tx,
    id_range: OwnerIdRange,
    last: MemoryId,
    time: DateTime<Utc>,
) -> Result<Option<bool>> {
    let mut exists = db.prepare_cached("SELECT EXISTS (SELECT 1 FROM memory_journal WHERE id BETWEEN ? AND ? AND chore = 0 AND +due <= ?)")?;
    let mut any = |due: i64| {
        exists.query_row(params![Id(id_range.lower_bound()), Id(last), due], |row| {
            row.get::<_, bool>(0)
        })
    };
    Ok(if any(time.timestamp_millis())? { Some(true) } else { any(i64::MAX)?.then_some(false) })
}

pub fn count(db: &Tx, task: IndexTask) -> Result<u64> {
    db.prepare_cached("SELECT count(*) FROM memory_journal WHERE chore = ?")?
        .query_row([task as u8], |row| row.get(0))
}
