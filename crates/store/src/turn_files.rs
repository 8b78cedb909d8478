//! The `turn_files` table, which says where an anonymous conversation's files were after each turn.

use ghostswarm_protocol::RunId;
use rusqlite::{OptionalExtension, Row, params};

use crate::{Result, Tx, columns::Id, messages::Hash};

/// One version of a conversation's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The run whose workspace holds the files.
    pub holder: RunId,
    pub digest: Vec<u8>,
}

/// The result of looking up a conversation's files.
#[derive(Debug, PartialEq)]
pub enum Found {
    NoFiles,
    Files(Snapshot),
    /// Turns with that history left files, but it is not certain that they were this
    /// conversation's.
    Ambiguous,
}

/// Records a turn, unless its run has been deleted meanwhile.
pub fn keep(
    db: &Tx,
    run: &RunId,
    (history, system): (Hash, Hash),
    files: Option<&Snapshot>,
) -> Result<()> {
    let (holder, digest) = files.map(|files| (&files.holder, &files.digest)).unzip();
    db.prepare_cached(
        "INSERT OR REPLACE INTO turn_files SELECT id, ?, ?, ?, ? FROM runs WHERE id = ?",
    )?
    .execute(params![history, system, Id(holder), digest, Id(run)])
    .map(drop)
}

pub fn of_run(db: &Tx, run: &RunId) -> Result<Option<Found>> {
    db.prepare_cached("SELECT holder, digest FROM turn_files WHERE run = ?")?
        .query_row([Id(run)], found)
        .optional()
}

/// The files of the latest turn that has any, for a conversation that its client has named.
pub fn latest(db: &Tx, history: Hash) -> Result<Option<Found>> {
    db.prepare_cached(
        "SELECT holder, digest FROM turn_files WHERE history = ? AND digest IS NOT NULL
         ORDER BY holder DESC LIMIT 1",
    )?
    .query_row([history], found)
    .optional()
}

/// The files of the turns with this history. They must have had this system prompt too, since
/// that may be all that tells two people's conversations apart.
pub fn of_history(db: &Tx, history: Hash, system: Hash) -> Result<Option<Found>> {
    let any = |condition: &str| {
        db.prepare_cached(&format!("SELECT 1 FROM turn_files WHERE history = ? {condition}"))?
            .exists([history])
    };
    if !any("AND digest IS NOT NULL")? {
        return Ok(any("")?.then_some(Found::NoFiles));
    }
    let mut versions = db
        .prepare_cached(
            "SELECT max(holder), digest FROM turn_files WHERE history = ? AND system = ?
             GROUP BY digest LIMIT 2",
        )?
        .query_map(params![history, system], found)?
        .collect::<Result<Vec<_>>>()?;
    Ok(if versions.len() == 1 { versions.pop() } else { Some(Found::Ambiguous) })
}

fn found(row: &Row<'_>) -> Result<Found> {
    let (Id(holder), digest): (Id<Option<RunId>>, Option<Vec<u8>>) = row.try_into()?;
    let files = holder.zip(digest).map(|(holder, digest)| Snapshot { holder, digest });
    Ok(files.map_or(Found::NoFiles, Found::Files))
}
