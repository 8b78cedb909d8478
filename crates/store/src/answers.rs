//! The `answers` table, which finds the job that has already answered a task, so that no answer is
//! paid for twice. It holds no text, and a row goes when its job is deleted.

use ghostswarm_protocol::{Owner, RunId, RunView};
use rusqlite::{OptionalExtension, params};

use crate::{Result, Tx, batches::MODELS_FAILURE, columns::Id, runs};

/// Notes that `job` answers the question whose hash is `digest`, in place of any earlier job. The
/// job need not have begun, but its root run must be stored.
pub fn keep(db: &Tx, owner: &Owner, digest: &str, job: &RunId) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?)")?
        .execute(params![owner.key, owner.user_or_empty(), digest, Id(job), Id(job.root())])
        .map(drop)
}

/// Returns the job that was noted for `digest`, if it has ended with an answer, or its model has
/// failed to give one.
pub fn get(db: &Tx, owner: &Owner, digest: &str) -> Result<Option<RunView>> {
    db.prepare_cached(&format!(
        "SELECT job.* FROM answers JOIN runs AS job ON job.id = answers.job
         WHERE answers.key = ? AND answers.user = ? AND digest = ? AND ended_at NOT NULL
         AND (job.error IS NULL OR {MODELS_FAILURE})"
    ))?
    .query_row(params![owner.key, owner.user_or_empty(), digest], runs::view)
    .optional()
}
