//! The `attached_files` table, which says which runs put an attachment into a shared workspace, so
//! that the file can be deleted with the last of them.

use std::collections::HashMap;

use ghostswarm_protocol::{Owner, RunId};
use rusqlite::params;

use crate::{Result, Tx, columns::Id};

/// One version of a file in its owner's workspace, or in a project's.
#[derive(Clone, Debug, PartialEq)]
pub struct AttachedFile {
    /// The id of the workspace, unless that is the owner's.
    pub project: Option<String>,
    /// The path is empty for a run that may not be stored, whose file is found by its version.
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

/// Returns the versions that were attached to some of these runs and to no other, with their owners.
pub fn only_of(db: &Tx, runs: &[(Owner, RunId)]) -> Result<Vec<(Owner, AttachedFile)>> {
    let mut of_run =
        db.prepare_cached("SELECT project, path, modified FROM attached_files WHERE run = ?")?;
    let mut count = db.prepare_cached("SELECT count(*) FROM attached_files WHERE modified = ?")?;
    let (mut seen, mut found) = (HashMap::<i64, i64>::new(), Vec::new());
    for (owner, run) in runs {
        let files = of_run.query_map([Id(run)], |row| {
            Ok(AttachedFile { project: row.get(0)?, path: row.get(1)?, modified: row.get(2)? })
        })?;
        for file in files {
            let file = file?;
            let runs_seen = seen.entry(file.modified).or_default();
            *runs_seen += 1;
            if *runs_seen == count.query_row([file.modified], |row| row.get::<_, i64>(0))? {
                found.push((owner.clone(), file));
            }
        }
    }
    Ok(found)
}
