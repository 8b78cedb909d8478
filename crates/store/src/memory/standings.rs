//! The `standings` table: how far dreaming has got with each message, step and fact.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::MemoryId;
use rusqlite::{OptionalExtension, params};

use super::{Space, dreams, items::Digest};
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

/// Oldest first.
pub fn unsifted(db: &Tx, space: Space, most: u32) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT id FROM standings INDEXED BY standings_unsifted WHERE NOT sifted AND id BETWEEN ? AND ? ORDER BY id LIMIT ?")?
        .query_map(params![Id(space.first()), Id(space.last()), most], |row| columns::id(row, 0))?
        .collect()
}

/// With `to_summarise` it awaits a summary, unless one was tried before.
pub fn set_sifted(
    db: &Tx,
    id: MemoryId,
    said: DateTime<Utc>,
    likeness: Option<Digest>,
    to_summarise: bool,
) -> Result<()> {
    db.prepare_cached("UPDATE standings SET sifted = 1, said = ?, likeness = ?, summarised = coalesce(summarised, iif(?, 0, NULL)) WHERE id = ?")?
        .execute(params![Time(said), likeness, to_summarise, Id(id)])
        .map(drop)
}

pub fn sift_again(db: &Tx, space: Space, id: MemoryId) -> Result<()> {
    db.prepare_cached("UPDATE standings SET sifted = 0 WHERE id = ?")?
        .execute([Id(id)])?;
    dreams::set_due(db, space, Some(DateTime::UNIX_EPOCH))
}

/// The newest episode of that likeness, with its time.
pub fn newest_alike(
    db: &Tx,
    space: Space,
    likeness: Digest,
) -> Result<Option<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT said, id FROM standings WHERE id >> 32 = ? AND likeness = ? ORDER BY said DESC, id DESC LIMIT 1")?
        .query_row(params![space.number, likeness], |row| Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?)))
        .optional()
}

/// False if it was so already, or is gone.
pub fn set_merged(db: &Tx, id: MemoryId, merged: bool) -> Result<bool> {
    db.prepare_cached("UPDATE standings SET merged = ?1 WHERE id = ?2 AND merged != ?1")?
        .execute(params![merged, Id(id)])
        .map(|rows| rows > 0)
}

/// The episode that is recalled in place of a merged one.
pub fn merged_into(db: &Tx, space: Space, id: MemoryId) -> Result<Option<MemoryId>> {
    let likeness = db
        .prepare_cached(
            "SELECT likeness FROM standings WHERE id = ? AND merged AND likeness IS NOT NULL",
        )?
        .query_row([Id(id)], |row| row.get(0))
        .optional()?;
    let Some(likeness) = likeness else {
        return Ok(None);
    };
    Ok(newest_alike(db, space, likeness)?.map(|(_, newest)| newest))
}

/// The messages that await a summary, oldest first, each with its time.
pub fn unsummarised(db: &Tx, space: Space, most: u32) -> Result<Vec<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT said, id FROM standings WHERE id >> 32 = ? AND summarised = 0 ORDER BY said, id LIMIT ?")?
        .query_map(params![space.number, most], |row| Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?)))?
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

/// The sifted episodes that were last touched from `since` on, each with that time, earliest first.
pub fn touched_since(
    db: &Tx,
    space: Space,
    since: Option<DateTime<Utc>>,
    most: u32,
) -> Result<Vec<(DateTime<Utc>, MemoryId)>> {
    db.prepare_cached("SELECT touched, id FROM standings WHERE id >> 32 = ? AND sifted AND touched >= ? ORDER BY touched LIMIT ?")?
        .query_map(params![space.number, Time(since.unwrap_or(DateTime::<Utc>::MIN_UTC)), most], |row| {
            Ok((row.get::<_, Time>(0)?.0, columns::id(row, 1)?))
        })?
        .collect()
}
