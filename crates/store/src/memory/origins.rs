//! The `origins` table: which episodes or runs a sleep made a memory from.

use ghostswarm_protocol::MemoryId;
use rusqlite::params;

use super::OwnerIdRange;
use crate::{Result, Tx, columns, columns::Id};

pub fn add(db: &Tx, memory: MemoryId, sources: &[String]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO origins VALUES (?, ?)")?;
    sources.iter().try_for_each(|source| insert.execute(params![Id(memory), source]).map(drop))
}

pub fn of(db: &Tx, memory: MemoryId) -> Result<Vec<String>> {
    db.prepare_cached(
        "SELECT source FROM origins WHERE memory = ? ORDER BY length(source), source",
    )?
    .query_map([Id(memory)], |row| row.get(0))?
    .collect()
}

/// The owner's memories that were made from this memory or run.
pub fn made_from(db: &Tx, id_range: OwnerIdRange, source: impl ToString) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT memory FROM origins WHERE source = ? AND memory BETWEEN ? AND ?")?
        .query_map(
            params![source.to_string(), Id(id_range.lower_bound()), Id(id_range.last())],
            |row| columns::id(row, 0),
        )?
        .collect()
}
