//! The `turn_files` table, which says where an anonymous conversation's files were after each turn.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::messages::Hash;
use crate::protocol::RunId;

/// One version of a conversation's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The run whose workspace holds the files.
    pub holder: RunId,
    pub digest: Vec<u8>,
}

/// What the turns with one history left behind.
#[derive(Debug, PartialEq)]
pub enum Found {
    NoFiles,
    Files(Snapshot),
    /// Several turns have that history and left different files, so none of them can be trusted.
    Ambiguous,
}

/// Records a turn, unless its run has been deleted meanwhile.
pub fn keep(
    db: &Connection,
    run: &RunId,
    (history, system): (Hash, Hash),
    files: Option<&Snapshot>,
) -> Result<()> {
    let (holder, digest) = files.map(|files| (&files.holder, &files.digest)).unzip();
    db.prepare_cached(
        "INSERT OR REPLACE INTO turn_files SELECT id, ?, ?, ?, ? FROM runs WHERE id = ?",
    )?
    .execute(params![history, system, holder, digest, run])
    .map(drop)
}

pub fn of_run(db: &Connection, run: &RunId) -> Result<Option<Found>> {
    db.prepare_cached("SELECT holder, digest FROM turn_files WHERE run = ?")?
        .query_row([run], found)
        .optional()
}

/// The files of the latest turn that has any, for a conversation that its client has named.
pub fn latest(db: &Connection, history: Hash) -> Result<Option<Found>> {
    db.prepare_cached(
        "SELECT holder, digest FROM turn_files WHERE history = ? AND digest IS NOT NULL
         ORDER BY holder DESC LIMIT 1",
    )?
    .query_row([history], found)
    .optional()
}

/// The files of the turns with this history. Turns that also had this system prompt come first,
/// and the others count only without them, since some clients change it in every request.
pub fn of_history(db: &Connection, history: Hash, system: Hash) -> Result<Option<Found>> {
    let any = |condition: &str| {
        db.prepare_cached(&format!("SELECT 1 FROM turn_files WHERE history = ? {condition}"))?
            .exists([history])
    };
    if !any("AND digest IS NOT NULL")? {
        return Ok(any("")?.then_some(Found::NoFiles));
    }
    let mut versions = db.prepare_cached(
        "SELECT max(holder), digest FROM turn_files
         WHERE history = ?1 AND system = coalesce(?2, system) GROUP BY digest LIMIT 2",
    )?;
    for system in [Some(system), None] {
        let versions = versions.query_map(params![history, system], found)?;
        let mut versions = versions.collect::<Result<Vec<_>>>()?;
        match versions.len() {
            0 => {}
            1 => return Ok(versions.pop()),
            _ => return Ok(Some(Found::Ambiguous)),
        }
    }
    Ok(None)
}

fn found(row: &Row<'_>) -> Result<Found> {
    let (holder, digest): (Option<RunId>, Option<Vec<u8>>) = row.try_into()?;
    let files = holder.zip(digest).map(|(holder, digest)| Snapshot { holder, digest });
    Ok(files.map_or(Found::NoFiles, Found::Files))
}
