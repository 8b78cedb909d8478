//! The `attached_files` table, which says which runs put an attachment into a shared workspace, so
//! that the file can be deleted with the last of them.

use ghostswarm_protocol::RunId;
use rusqlite::params;

use crate::{Result, Tx, columns::Id};

/// One version of a file in its owner's workspace, or in a project's.
#[derive(Clone, Debug, PartialEq)]
pub struct AttachedFile {
    pub project: Option<String>,
    pub path: String,
    /// The version's modification time in nanoseconds, which no two writes share.
    pub modified: i64,
}

/// Records that a run saved this version, unless the run has been deleted meanwhile.
pub fn keep(db: &Tx, run: &RunId, file: &AttachedFile) -> Result<()> {
    db.prepare_cached(
        "INSERT OR IGNORE INTO attached_files SELECT id, ?, ?, ? FROM runs WHERE id = ?",
    )?
    .execute(params![file.modified, file.project, file.path, Id(run)])
    .map(drop)
}

/// Records that a run was given a version that is there already, if that came as an attachment too.
/// A file that its owner uploaded is never deleted with a run.
pub fn share(db: &Tx, run: &RunId, file: &AttachedFile) -> Result<()> {
    let is_attached = db
        .prepare_cached("SELECT 1 FROM attached_files WHERE modified = ?")?
        .exists([file.modified])?;
    if is_attached { keep(db, run, file) } else { Ok(()) }
}

/// Returns the versions that were attached to this run and to no other.
pub fn only_of(db: &Tx, run: &RunId) -> Result<Vec<AttachedFile>> {
    db.prepare_cached(
        "SELECT project, path, modified FROM attached_files AS own WHERE run = ?1 AND NOT EXISTS (
            SELECT 1 FROM attached_files WHERE modified = own.modified AND run != ?1
        )",
    )?
    .query_map([Id(run)], |row| {
        Ok(AttachedFile { project: row.get(0)?, path: row.get(1)?, modified: row.get(2)? })
    })?
    .collect()
}
