//! The `working_steps` and `scratchpad` tables.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Note};
use rusqlite::{OptionalExtension, Row, params};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

#[derive(Clone, Debug)]
pub struct Step {
    pub conversation: String,
    pub time: DateTime<Utc>,
    pub tool: String,
    pub text: String,
}

pub fn add_step(db: &Tx, id_range: OwnerIdRange, step: &Step) -> Result<MemoryId> {
    let id = id_range.next_id(db)?;
    db.prepare_cached("INSERT INTO working_steps VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![
            Id(id),
            id_range.number,
            step.conversation,
            Time(step.time),
            step.tool,
            step.text
        ])
        .map(|_| id)
}

pub fn get_step(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Step>> {
    db.prepare_cached("SELECT * FROM working_steps WHERE id = ? AND owner = ?")?
        .query_row(params![Id(id), id_range.number], |row| Ok(step(row)?.1))
        .optional()
}

/// Lists a conversation's steps, oldest first.
pub fn steps(db: &Tx, id_range: OwnerIdRange, conversation: &str) -> Result<Vec<(MemoryId, Step)>> {
    db.prepare_cached(
        "SELECT * FROM working_steps WHERE owner = ? AND conversation = ? ORDER BY id",
    )?
    .query_map(params![id_range.number, conversation], step)?
    .collect()
}

pub fn all_steps(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<(MemoryId, Step)>> {
    db.prepare_cached("SELECT * FROM working_steps WHERE id > ? AND id <= ? ORDER BY id LIMIT ?")?
        .query_map(
            params![Id(after.max(id_range.lower_bound())), Id(id_range.last()), limit],
            step,
        )?
        .collect()
}

/// Lists the steps of all owners from before `time`, oldest first.
pub fn steps_before(db: &Tx, time: DateTime<Utc>, limit: u32) -> Result<Vec<(MemoryId, Step)>> {
    db.prepare_cached("SELECT * FROM working_steps WHERE time < ? ORDER BY time, id LIMIT ?")?
        .query_map(params![Time(time), limit], step)?
        .collect()
}

pub fn remove_step(db: &Tx, id: MemoryId) -> Result<()> {
    db.prepare_cached("DELETE FROM working_steps WHERE id = ?")?.execute([Id(id)]).map(drop)
}

fn step(row: &Row<'_>) -> Result<(MemoryId, Step)> {
    Ok((
        columns::id(row, 0)?,
        Step {
            conversation: row.get(2)?,
            time: row.get::<_, Time>(3)?.0,
            tool: row.get(4)?,
            text: row.get(5)?,
        },
    ))
}

/// Lists the notes that have not expired, sorted by key.
pub fn notes(db: &Tx, id_range: OwnerIdRange, now: DateTime<Utc>) -> Result<Vec<Note>> {
    db.prepare_cached(
        "SELECT key, value, expires FROM scratchpad WHERE owner = ? AND +expires > ? ORDER BY key",
    )?
    .query_map(params![id_range.number, Time(now)], |row| {
        Ok(Note { key: row.get(0)?, value: row.get(1)?, expires: row.get::<_, Time>(2)?.0 })
    })?
    .collect()
}

pub fn set_note(db: &Tx, id_range: OwnerIdRange, note: &Note) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO scratchpad VALUES (?, ?, ?, ?)")?
        .execute(params![id_range.number, note.key, note.value, Time(note.expires)])
        .map(drop)
}

pub fn remove_note(db: &Tx, id_range: OwnerIdRange, key: &str) -> Result<bool> {
    db.prepare_cached("DELETE FROM scratchpad WHERE owner = ? AND key = ?")?
        .execute(params![id_range.number, key])
        .map(|rows| rows > 0)
}

/// Removes the expired notes of all owners.
pub fn remove_expired_notes(db: &Tx, now: DateTime<Utc>) -> Result<()> {
    db.prepare_cached("DELETE FROM scratchpad WHERE expires <= ?")?.execute([Time(now)]).map(drop)
}
