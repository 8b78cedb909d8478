//! The `tainted_turns` table, and the steps in which a run has recorded its taint.

use ghostswarm_protocol::RunId;
use rusqlite::{OptionalExtension, params};

use crate::{Result, Tx, columns, columns::Id};

/// A hash by which a turn is recognised when a client sends it back in a history.
pub type Tag = [u8; 16];

pub fn tag_turn(db: &Tx, run: &RunId, tags: &[Tag]) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT OR IGNORE INTO tainted_turns SELECT ?, id FROM runs WHERE id = ?",
    )?;
    tags.iter().try_for_each(|tag| insert.execute(params![tag, Id(run)]).map(drop))
}

/// Finds the first of these tags that any run has, and returns the newest run with it.
pub fn tagged(db: &Tx, tags: &[Tag]) -> Result<Option<RunId>> {
    let mut select =
        db.prepare_cached("SELECT run FROM tainted_turns WHERE tag = ? ORDER BY run DESC LIMIT 1")?;
    let run_with = |tag| select.query_row([tag], |row| columns::id(row, 0)).optional().transpose();
    tags.iter().find_map(run_with).transpose()
}

/// Returns the previous successful run of the schedule that started `run`. Its result is shown to
/// `run`.
pub fn last_firing(db: &Tx, run: &RunId) -> Result<Option<RunId>> {
    db.prepare_cached(
        "SELECT id FROM runs WHERE schedule_id = (SELECT schedule_id FROM runs WHERE id = ?1)
         AND id < ?1 AND status = 'done' ORDER BY id DESC LIMIT 1",
    )?
    .query_row([Id(run)], |row| columns::id(row, 0))
    .optional()
}

/// Returns the URLs that the tainted ones among these root runs recorded, as JSON, oldest first.
pub fn urls_of(db: &Tx, runs: &[RunId]) -> Result<Vec<String>> {
    let mut select = db.prepare_cached(
        "SELECT result FROM steps WHERE run = ?1 AND path > 'taint/urls/' AND path < 'taint/urls0'
         AND EXISTS (SELECT 1 FROM steps WHERE run = ?1 AND path IN ('taint/self', 'taint/below'))
         ORDER BY rowid",
    )?;
    let mut found = Vec::new();
    for run in runs {
        found.extend(select.query_map([Id(run)], |row| row.get(0))?.collect::<Result<Vec<_>>>()?);
    }
    Ok(found)
}
