//! The `origins` table: which episodes or runs a sleep made a memory from.

use rusqlite::{Connection, Result, params};

use crate::protocol::MemoryId;

pub fn add(db: &Connection, memory: MemoryId, sources: &[String]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO origins VALUES (?, ?)")?;
    sources.iter().try_for_each(|source| insert.execute(params![memory, source]).map(drop))
}

pub fn of(db: &Connection, memory: MemoryId) -> Result<Vec<String>> {
    db.prepare_cached("SELECT source FROM origins WHERE memory = ?")?
        .query_map([memory], |row| row.get(0))?
        .collect()
}
