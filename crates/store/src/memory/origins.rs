//! The `origins` table: which episodes or runs a sleep made a memory from.

use ghostswarm_protocol::MemoryId;
use rusqlite::{Result, params};

use super::Space;
use crate::Tx;

pub fn add(db: &Tx, memory: MemoryId, sources: &[String]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO origins VALUES (?, ?)")?;
    sources.iter().try_for_each(|source| insert.execute(params![memory, source]).map(drop))
}

pub fn of(db: &Tx, memory: MemoryId) -> Result<Vec<String>> {
    db.prepare_cached(
        "SELECT source FROM origins WHERE memory = ? ORDER BY length(source), source",
    )?
    .query_map([memory], |row| row.get(0))?
    .collect()
}

/// The owner's memories that were made from this memory or run.
pub fn made_from(db: &Tx, space: Space, source: impl ToString) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT memory FROM origins WHERE source = ? AND memory BETWEEN ? AND ?")?
        .query_map(params![source.to_string(), space.first(), space.last()], |row| row.get(0))?
        .collect()
}
