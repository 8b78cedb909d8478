//! The rows of an evaluation, which are rows of a batch. A row whose question was answered before
//! refers to that job, and starts none of its own.

use ghostswarm_protocol::{Eval, Owner, RunId, RunView, Work};
use rusqlite::{OptionalExtension, params};

use crate::{Result, Tx, answers, batches, batches::ROWS, columns::Id, runs};

/// Adds a row that is still to do. `digest` is a hash of its task, job and models.
pub fn add_row(db: &Tx, eval: &RunId, row_index: u32, digest: &str) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO batch_rows (batch, place, id, task, digest) VALUES (?, ?, ?, '', ?)",
    )?
    .execute(params![Id(eval), row_index, row_index.to_string(), digest])
    .map(drop)
}

/// Makes a row refer to the job that has answered its question, and returns whether there is one.
pub fn reuse(db: &Tx, owner: &Owner, id: &RunId, eval: &Eval, row_index: u32) -> Result<bool> {
    let Some(question) = question(db, id, eval, row_index)? else { return Ok(false) };
    let Some(job) = answers::get(db, owner, &question)? else { return Ok(false) };
    db.prepare_cached("UPDATE batch_rows SET kept = ? WHERE batch = ? AND place = ?")?
        .execute(params![Id(&job.id), Id(id), row_index])
        .map(|_| true)
}

/// Notes that `job` answers a row's question, for later evaluations.
pub fn keep(
    db: &Tx,
    owner: &Owner,
    id: &RunId,
    eval: &Eval,
    row_index: u32,
    job: &RunId,
) -> Result<()> {
    question(db, id, eval, row_index)?.map_or(Ok(()), |it| answers::keep(db, owner, &it, job))
}

/// Returns what identifies a row's question. A verdict holds only for the very replies that were
/// judged, so their jobs are part of it, and it is unknown until they have begun.
fn question(db: &Tx, id: &RunId, eval: &Eval, row_index: u32) -> Result<Option<String>> {
    let mut select =
        db.prepare_cached(&format!("SELECT digest, job.id FROM {ROWS} AND row.place = ?2"))?;
    let mut read = |row_index: u32| {
        select.query_row(params![Id(id), row_index], |row| {
            Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?))
        })
    };
    let (mut question, _) = read(row_index)?;
    for input in eval.inputs_of(row_index) {
        let (_, Some(job)) = read(input)? else { return Ok(None) };
        question += &job;
    }
    Ok(Some(question))
}

/// Returns a row's job, if it has ended.
pub fn ended_job(db: &Tx, id: &RunId, row_index: u32) -> Result<Option<RunView>> {
    db.prepare_cached(&format!(
        "SELECT job.* FROM {ROWS} AND row.place = ?2 AND ended_at NOT NULL"
    ))?
    .query_row(params![Id(id), row_index], runs::view)
    .optional()
}

/// Returns the evaluation that a run does, if it is one.
pub fn get(db: &Tx, id: &RunId) -> Result<Option<Eval>> {
    Ok(match batches::work(db, id)? {
        Some(Work::Batch(batch)) => batch.eval.map(|eval| *eval),
        _ => None,
    })
}

/// Passes the key of a name from `earlier` to `id`. This fails if another run has taken the key
/// meanwhile, because the key is unique.
pub fn take_name(db: &Tx, key: &str, earlier: Option<&RunId>, id: &RunId) -> Result<()> {
    let mut update =
        db.prepare_cached("UPDATE runs SET idempotency_key = ?, fingerprint = x'' WHERE id = ?")?;
    update.execute(params![None::<&str>, Id(earlier)])?;
    update.execute(params![key, Id(id)]).map(drop)
}
