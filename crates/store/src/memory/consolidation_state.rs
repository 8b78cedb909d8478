//! The `standings` table: how far memory consolidation has got with each message, step and fact.
//!
//! The column `sifted` says whether a memory has been reviewed, `likeness` holds its duplicate key,
//! and `touched` holds the time when an episode was last said or recalled.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::MemoryId;
use rusqlite::{OptionalExtension, params};

use super::{OwnerIdRange, dreams, items::Digest};
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

/// Lists the memories that consolidation has not reviewed yet, oldest first.
pub fn unreviewed(db: &Tx, id_range: OwnerIdRange, limit: u32) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT id FROM standings INDEXED BY standings_unsifted WHERE NOT sifted AND id BETWEEN ? AND ? ORDER BY id LIMIT ?")?
        .query_map(params![Id(id_range.lower_bound()), Id(id_range.last()), limit], |row| columns::id(row, 0))?
        .collect()
}

/// Marks a memory as reviewed. Duplicates share a `duplicate_key`. With `to_summarise` the memory
/// awaits a summary, unless one was tried before.
pub fn set_reviewed(
    db: &Tx,
    id: MemoryId,
    said: DateTime<Utc>,
    duplicate_key: Option<Digest>,
    to_summarise: bool,
) -> Result<()> {
    db.prepare_cached("UPDATE standings SET sifted = 1, said = ?, likeness = ?, summarised = coalesce(summarised, iif(?, 0, NULL)) WHERE id = ?")?
        .execute(params![Time(said), duplicate_key, to_summarise, Id(id)])
        .map(drop)
}

pub fn review_again(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<()> {
    db.prepare_cached("UPDATE standings SET sifted = 0 WHERE id = ?")?.execute([Id(id)])?;
    dreams::set_due(db, id_range, Some(DateTime::UNIX_EPOCH))
}

/// Returns the newest episode with this duplicate key, and its time.
pub fn newest_duplicate(
    db: &Tx,
    id_range: OwnerIdRange,
    duplicate_key: Digest,
) -> Result<Option<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT said, id FROM standings WHERE id >> 32 = ? AND likeness = ? ORDER BY said DESC, id DESC LIMIT 1")?
        .query_row(params![id_range.number, duplicate_key], |row| Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?)))
        .optional()
}

/// Sets whether an episode is merged. Returns false if it already had that state, or has been
/// deleted.
pub fn set_merged(db: &Tx, id: MemoryId, merged: bool) -> Result<bool> {
    db.prepare_cached("UPDATE standings SET merged = ?1 WHERE id = ?2 AND merged != ?1")?
        .execute(params![merged, Id(id)])
        .map(|rows| rows > 0)
}

/// The episode that is recalled in place of a merged one.
pub fn merged_into(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<MemoryId>> {
    let duplicate_key = db
        .prepare_cached(
            "SELECT likeness FROM standings WHERE id = ? AND merged AND likeness IS NOT NULL",
        )?
        .query_row([Id(id)], |row| row.get(0))
        .optional()?;
    let Some(duplicate_key) = duplicate_key else {
        return Ok(None);
    };
    Ok(newest_duplicate(db, id_range, duplicate_key)?.map(|(_, newest)| newest))
}

/// The messages that await a summary, oldest first, each with its time.
pub fn unsummarised(
    db: &Tx,
    id_range: OwnerIdRange,
    limit: u32,
) -> Result<Vec<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT said, id FROM standings WHERE id >> 32 = ? AND summarised = 0 ORDER BY said, id LIMIT ?")?
        .query_map(params![id_range.number, limit], |row| Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?)))?
        .collect()
}

pub fn awaits_summary(db: &Tx, id: MemoryId) -> Result<bool> {
    db.prepare_cached("SELECT EXISTS (SELECT 1 FROM standings WHERE id = ? AND summarised = 0)")?
        .query_row([Id(id)], |row| row.get(0))
}

pub fn set_summarised(db: &Tx, id: MemoryId) -> Result<()> {
    db.prepare_cached("UPDATE standings SET summarised = 1 WHERE id = ?")?
        .execute([Id(id)])
        .map(drop)
}

/// Notes that an episode was recalled.
pub fn touch(db: &Tx, id: MemoryId, time: DateTime<Utc>) -> Result<()> {
    db.prepare_cached("UPDATE standings SET touched = ?1 WHERE id = ?2 AND touched < ?1")?
        .execute(params![Time(time), Id(id)])
        .map(drop)
}

/// Whether an episode is merged, and when it was last said or recalled.
pub fn of_episode(db: &Tx, id: MemoryId) -> Result<Option<(bool, DateTime<Utc>)>> {
    db.prepare_cached("SELECT merged, touched FROM standings WHERE id = ? AND touched IS NOT NULL")?
        .query_row([Id(id)], |row| Ok((row.get(0)?, row.get::<_, Time>(1)?.0)))
        .optional()
}

/// Lists the reviewed episodes that were last used at or after `since`, each with that time,
/// earliest first.
pub fn touched_since(
    db: &Tx,
    id_range: OwnerIdRange,
    since: Option<DateTime<Utc>>,
    limit: u32,
) -> Result<Vec<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT touched, id FROM standings WHERE id >> 32 = ? AND sifted AND touched >= ? ORDER BY touched LIMIT ?")?
        .query_map(params![id_range.number, Time(since.unwrap_or(DateTime::<Utc>::MIN_UTC)), limit], |row| {
            Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?))
        })?
        .collect()
}
