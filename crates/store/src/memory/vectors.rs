//! The `vectors` and `vector_space` tables. A model's name stands for the space of its vectors.

use ghostswarm_protocol::MemoryId;
use rusqlite::params;

use super::{
    OwnerIdRange,
    backlog::{self, IndexTask},
};
use crate::{Result, Tx, columns, columns::Id};

/// Stores a memory's vector, unless the memory is gone.
pub fn keep(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    model: &str,
    vector: &[f32],
) -> Result<()> {
    if !backlog::remove(db, IndexTask::Embed, id)? {
        return Ok(());
    }
    let bytes: Vec<u8> = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
    db.prepare_cached("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?, ?)")?
        .execute(params![Id(id), id_range.number, id_range.next_revision(db)?, model, bytes])
        .map(drop)
}

/// Visits up to `limit` of the vectors stored after a revision. Returns the last one's revision, or
/// `None` if there were none.
pub fn since(
    db: &Tx,
    id_range: OwnerIdRange,
    model: &str,
    revision: i64,
    limit: u32,
    mut visit: impl FnMut(MemoryId, &[f32]),
) -> Result<Option<i64>> {
    let mut select = db.prepare_cached("SELECT id, revision, vector FROM vectors WHERE owner = ? AND space = ? AND revision > ? ORDER BY revision LIMIT ?")?;
    let (mut rows, mut last, mut vector) =
        (select.query(params![id_range.number, model, revision, limit])?, None, Vec::new());
    while let Some(row) = rows.next()? {
        vector.clear();
        vector.extend(
            row.get_ref(2)?.as_blob()?.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)),
        );
        visit(columns::id(row, 0)?, &vector);
        last = Some(row.get(1)?);
    }
    Ok(last)
}

pub fn any(db: &Tx, id_range: OwnerIdRange) -> Result<bool> {
    db.prepare_cached("SELECT EXISTS (SELECT 1 FROM vectors WHERE owner = ?)")?
        .query_row([id_range.number], |row| row.get(0))
}

pub fn any_for_any_owner(db: &Tx) -> Result<bool> {
    db.query_row("SELECT EXISTS (SELECT 1 FROM vectors)", [], |row| row.get(0))
}

/// Makes `model` the current embedder. If it has changed, all that other models embedded is queued
/// again.
pub fn adopt(db: &Tx, model: &str) -> Result<()> {
    if db.prepare_cached("UPDATE vector_space SET name = ?1 WHERE name != ?1")?.execute([model])?
        > 0
    {
        db.execute(
            "INSERT OR IGNORE INTO memory_journal SELECT id, 0, 0, 0 FROM vectors INDEXED BY vectors_by_revision WHERE space != ?",
            [model],
        )?;
    }
    Ok(())
}
