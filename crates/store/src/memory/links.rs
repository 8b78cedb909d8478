//! The `run_memories` table: which memories each run made or was shown. Deleting a run or a memory
//! follows these links.

use ghostswarm_protocol::{MemoryId, RunId};
use rusqlite::params;

use crate::{Result, Tx, columns, columns::Id};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Shown,
    Made,
}

/// Links a run to a memory, unless the run has been deleted.
pub fn add(db: &Tx, run: &RunId, memory: MemoryId, link: Link) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO run_memories SELECT id, ?, ? FROM runs WHERE id = ?
         ON CONFLICT DO UPDATE SET made = made OR excluded.made",
    )?
    .execute(params![Id(memory), link == Link::Made, Id(run)])
    .map(drop)
}

/// Links a run to a memory that one of its tools stored, or found to be stored already.
pub fn add_stored(db: &Tx, run: &RunId, memory: MemoryId) -> Result<()> {
    let is_new = db
        .prepare_cached(
            "SELECT 1 FROM memories, runs WHERE memories.id = ? AND runs.id = ? AND time >= created_at",
        )?
        .exists(params![Id(memory), Id(run)])?;
    add(db, run, memory, if is_new { Link::Made } else { Link::Shown })
}

/// Moves the links of a step that has moved to another tier, where it has another id.
pub fn rename(db: &Tx, from: MemoryId, to: MemoryId) -> Result<()> {
    db.prepare_cached("UPDATE OR REPLACE run_memories SET memory = ? WHERE memory = ?")?
        .execute([Id(to), Id(from)])
        .map(drop)
}

/// Links the runs that were shown a document to the version that replaces it.
pub fn pass_on(db: &Tx, document: MemoryId, replacement: MemoryId) -> Result<()> {
    db.prepare_cached(
        "UPDATE OR REPLACE run_memories SET memory = ?2
         WHERE memory IN (SELECT id FROM memories WHERE thread = ?1 UNION ALL SELECT ?1)",
    )?
    .execute([Id(document), Id(replacement)])
    .map(drop)
}

/// Returns the memories that a run and its descendants made.
pub fn made_by(db: &Tx, run: &RunId) -> Result<Vec<MemoryId>> {
    db.prepare_cached(
        "SELECT memory FROM run_memories WHERE run >= ?1 AND run < ?1 || '/' AND made",
    )?
    .query_map([Id(run)], |row| columns::id(row, 0))?
    .collect()
}

/// Returns the runs linked to a memory. A sleep that changed the memory counts as having been shown
/// it.
pub fn runs_of(db: &Tx, memory: MemoryId) -> Result<Vec<(RunId, Link)>> {
    db.prepare_cached(
        "SELECT run, made FROM run_memories WHERE memory = ?1
         UNION ALL SELECT run, FALSE FROM sleep_changes WHERE memory = ?1",
    )?
    .query_map([Id(memory)], |row| {
        Ok((columns::id(row, 0)?, if row.get(1)? { Link::Made } else { Link::Shown }))
    })?
    .collect()
}
