//! The `batch_rows` table, and a batch's own row in `runs` while it is paused.
//!
//! A batch is paused while it has an error and no end.

use ghostswarm_protocol::{
    BatchOutput, BatchRow, Budget, RowCounts, RowResult, RunError, RunId, Work,
};
use rusqlite::{OptionalExtension, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json},
    journal,
    journal::SavedRun,
    runs,
};

/// The rows of the batch `?1`, each with its job if that has begun.
pub(crate) const ROWS: &str = "batch_rows AS row
    LEFT JOIN runs AS job ON job.id = coalesce(kept, batch || '.' || name) WHERE batch = ?1";
/// The condition that `ErrorCode::is_models_failure` holds for the error of `job`.
pub(crate) const MODELS_FAILURE: &str =
    "job.error ->> 'code' IN ('no_answer', 'max_steps', 'stuck')";
/// A page has at most this many rows, and ends early with the row that takes it past
/// `BYTES_PER_PAGE`.
const ROWS_PER_PAGE: u32 = 256;
const BYTES_PER_PAGE: usize = 256 << 10;

/// A row whose job has not ended.
pub struct Pending {
    /// The row's position in the batch, counted from 1.
    pub row_index: u32,
    /// How many times an outage has caused the row to be retried.
    pub outages: u32,
    /// The name of the row's job among the batch's children.
    pub name: String,
    pub task: String,
}

pub fn insert(db: &Tx, batch: &RunId, rows: impl Iterator<Item = BatchRow>) -> Result<()> {
    let mut insert =
        db.prepare("INSERT INTO batch_rows (batch, place, id, task) VALUES (?, ?, ?, ?)")?;
    for (row_index, BatchRow { id, task }) in (1u32..).zip(rows) {
        insert.execute(params![Id(batch), row_index, id, task])?;
    }
    recount(db, batch).map(drop)
}

/// Returns the batch's input.
pub fn work(db: &Tx, batch: &RunId) -> Result<Option<Work>> {
    db.query_row(
        "SELECT result FROM steps WHERE run = ? AND path = ?",
        params![Id(batch), journal::WORK],
        |row| columns::json(row, "result"),
    )
    .optional()
    .map(Option::flatten)
}

/// Counts the rows again, and stores the result as the batch's output.
pub fn recount(db: &Tx, batch: &RunId) -> Result<BatchOutput> {
    let sums = [
        "prompt_tokens",
        "completion_tokens",
        "calls",
        "usd",
        "estimated",
        "held_tokens",
        "held_usd",
        "cached_tokens",
        "cache_write_tokens",
        "reasoning_tokens",
    ]
    .map(|name| format!("coalesce(sum({name}) FILTER (WHERE ended_at NOT NULL), 0) AS {name}"))
    .join(", ");
    let sql = format!(
        "SELECT count(*), count(ended_at), count(job.error), count(digest) > 0 AS evaluation, {sums} FROM {ROWS}"
    );
    let shown = db.query_row(&sql, [Id(batch)], |row| {
        let (total, ended, failed): (u32, u32, u32) = row.try_into()?;
        let counts = RowCounts { total, done: ended - failed, failed };
        Ok(BatchOutput {
            counts,
            ended_usage: columns::usage(row)?,
            evaluation: row.get("evaluation")?,
        })
    })?;
    db.execute("UPDATE runs SET output = ? WHERE id = ?", params![Json(shown), Id(batch)])?;
    Ok(shown)
}

/// Returns the next page of pending rows after position `after`, among those with exactly this many
/// `outages`.
pub fn pending(db: &Tx, batch: &RunId, outages: u32, after: u32) -> Result<Vec<Pending>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT row.place, name, task FROM {ROWS} AND row.place > ?2 AND outages = ?3
         AND ended_at IS NULL ORDER BY row.place LIMIT {ROWS_PER_PAGE}"
    ))?;
    page(select.query_map(params![Id(batch), after, outages], |row| {
        let task: String = row.get(2)?;
        Ok((task.len(), Pending { row_index: row.get(0)?, outages, name: row.get(1)?, task }))
    })?)
}

/// Returns the next page of finished rows after position `after`, each with its position.
pub fn results(db: &Tx, batch: &RunId, after: u32) -> Result<Vec<(u32, RowResult)>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT row.place, row.id AS row_id, coalesce(octet_length(output), 0), job.* FROM {ROWS}
         AND row.place > ?2 AND ended_at IS NOT NULL ORDER BY row.place LIMIT {ROWS_PER_PAGE}"
    ))?;
    page(select.query_map(params![Id(batch), after], |row| {
        let result = RowResult { row_id: row.get(1)?, job: runs::view_with_warnings(db, row)? };
        Ok((row.get::<_, u32>(2)? as usize, (row.get(0)?, result)))
    })?)
}

fn page<T>(sized: impl Iterator<Item = Result<(usize, T)>>) -> Result<Vec<T>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in sized {
        let (size, item) = item?;
        page.push(item);
        bytes += size;
        if bytes > BYTES_PER_PAGE {
            break;
        }
    }
    Ok(page)
}

/// Loads the jobs that were running when the batch last stopped.
pub fn suspended(db: &Tx, batch: &RunId) -> Result<Vec<SavedRun>> {
    db.prepare(&format!("SELECT job.id FROM {ROWS} AND job.id NOT NULL AND ended_at IS NULL"))?
        .query_map([Id(batch)], |row| journal::load(db, &columns::id(row, 0)?, true))?
        .collect()
}

/// Makes these rows, which failed in an outage, pending again.
pub fn retry_after_outage(db: &Tx, batch: &RunId, row_indexes: &[u32]) -> Result<()> {
    let mut update = db.prepare(
        "UPDATE batch_rows SET retries = retries + 1, outages = outages + 1 WHERE batch = ? AND place = ?",
    )?;
    row_indexes
        .iter()
        .try_for_each(|row_index| update.execute(params![Id(batch), row_index]).map(drop))
}

/// Makes every failed row pending again, and returns the new counts. In an evaluation, a job whose
/// model gave no answer is a result and stays, and the rows that are retried go after the others.
pub fn retry_failed(db: &Tx, batch: &RunId) -> Result<BatchOutput> {
    db.execute(
        &format!(
            "UPDATE batch_rows SET retries = retries + 1, outages = iif(digest IS NULL, 0, min(outages + 1, 2))
             WHERE batch = ?1 AND place IN (
                 SELECT row.place FROM {ROWS} AND job.error NOT NULL
                 AND NOT (digest NOT NULL AND {MODELS_FAILURE})
             )"
        ),
        [Id(batch)],
    )?;
    recount(db, batch)
}

/// Queues a finished batch again, with its failed rows pending. Returns `None` if it has not ended.
/// `holder` is as for [`runs::hand_over`].
pub fn reopen(
    db: &Tx,
    batch: &RunId,
    budget: Budget,
    holder: Option<&str>,
) -> Result<Option<SavedRun>> {
    let reopened = db.execute(
        "UPDATE runs SET status = 'queued', ended_at = NULL, error = NULL, budget = ?, holder = ?
         WHERE id = ? AND ended_at NOT NULL",
        params![Json(budget), holder, Id(batch)],
    )?;
    if reopened == 0 {
        return Ok(None);
    }
    retry_failed(db, batch)?;
    journal::load(db, batch, false).map(Some)
}

/// Closes a batch that is stopped permanently. A row that was cancelled by this has no result, like
/// a row that never began.
pub fn close(db: &Tx, batch: &RunId) -> Result<()> {
    db.execute(
        &format!(
            "UPDATE batch_rows SET retries = retries + 1 WHERE batch = ?1 AND place IN (
                 SELECT row.place FROM {ROWS} AND status = 'cancelled'
             )"
        ),
        [Id(batch)],
    )?;
    recount(db, batch).map(drop)
}

/// Updates the batch's counts and pauses it. With `announce`, its webhook is notified.
pub fn pause(db: &Tx, batch: &RunId, why: &RunError, announce: bool) -> Result<()> {
    recount(db, batch)?;
    runs::pause(db, batch, why, announce)
}
