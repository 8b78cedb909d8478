//! The `batch_rows` table, and a batch's own row in `runs` while it is paused.
//!
//! A batch is paused while it has an error and no end.

use rusqlite::{Connection, Result, params};

use super::{
    columns::{self, Json},
    deliveries,
    journal::{self, Saved},
    runs,
};
use crate::protocol::{BatchOutput, BatchRow, Budget, RowCounts, RowResult, RunError, RunId};

/// The rows of the batch `?1`, each with its job if that has begun.
const ROWS: &str = "batch_rows AS row LEFT JOIN runs AS job ON job.id = batch || '.' || name
                    WHERE batch = ?1";
/// A page has at most this many rows, and ends early with the one that passes this many bytes.
const ROWS_A_PAGE: u32 = 256;
const BYTES_A_PAGE: usize = 256 << 10;

/// A row whose job has not ended.
pub struct Pending {
    pub place: u32,
    /// That of its job.
    pub name: String,
    pub task: String,
}

pub fn insert(db: &Connection, batch: &RunId, rows: impl Iterator<Item = BatchRow>) -> Result<()> {
    let mut insert =
        db.prepare("INSERT INTO batch_rows (batch, place, id, task) VALUES (?, ?, ?, ?)")?;
    for (place, BatchRow { id, task }) in (1u32..).zip(rows) {
        insert.execute(params![batch, place, id, task])?;
    }
    recount(db, batch).map(drop)
}

/// Counts the rows anew, and makes the batch show that.
pub fn recount(db: &Connection, batch: &RunId) -> Result<BatchOutput> {
    let sums = ["prompt_tokens", "completion_tokens", "calls", "usd", "estimated"]
        .map(|name| format!("coalesce(sum({name}) FILTER (WHERE ended_at NOT NULL), 0) AS {name}"))
        .join(", ");
    let sql = format!("SELECT count(*), count(ended_at), count(job.error), {sums} FROM {ROWS}");
    let shown = db.query_row(&sql, [batch], |row| {
        let (total, ended, failed): (u32, u32, u32) = row.try_into()?;
        let counts = RowCounts { total, done: ended - failed, failed };
        Ok(BatchOutput { counts, ended_usage: columns::usage(row)? })
    })?;
    db.execute("UPDATE runs SET output = ? WHERE id = ?", params![Json(shown), batch])?;
    Ok(shown)
}

/// The next page of pending rows, after the one at `after`.
pub fn pending(db: &Connection, batch: &RunId, after: u32) -> Result<Vec<Pending>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT row.place, name, task FROM {ROWS} AND row.place > ?2 AND ended_at IS NULL
         ORDER BY row.place LIMIT {ROWS_A_PAGE}"
    ))?;
    page(select.query_map(params![batch, after], |row| {
        let task: String = row.get(2)?;
        Ok((task.len(), Pending { place: row.get(0)?, name: row.get(1)?, task }))
    })?)
}

/// The next page of rows that have ended, after the one at `after`, each with its place.
pub fn results(db: &Connection, batch: &RunId, after: u32) -> Result<Vec<(u32, RowResult)>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT row.place, row.id AS row_id, coalesce(octet_length(output), 0), job.* FROM {ROWS}
         AND row.place > ?2 AND ended_at IS NOT NULL ORDER BY row.place LIMIT {ROWS_A_PAGE}"
    ))?;
    page(select.query_map(params![batch, after], |row| {
        let result = RowResult { row_id: row.get(1)?, job: runs::view(row)? };
        Ok((row.get::<_, u32>(2)? as usize, (row.get(0)?, result)))
    })?)
}

fn page<T>(sized: impl Iterator<Item = Result<(usize, T)>>) -> Result<Vec<T>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in sized {
        let (size, item) = item?;
        page.push(item);
        bytes += size;
        if bytes > BYTES_A_PAGE {
            break;
        }
    }
    Ok(page)
}

/// The jobs that were in flight when the batch last stopped.
pub fn suspended(db: &Connection, batch: &RunId) -> Result<Vec<Saved>> {
    db.prepare(&format!("SELECT job.id FROM {ROWS} AND job.id NOT NULL AND ended_at IS NULL"))?
        .query_map([batch], |row| journal::load(db, &row.get(0)?))?
        .collect()
}

/// Makes these rows pending again, except those that have had `most` retries.
pub fn retry(db: &Connection, batch: &RunId, places: &[u32], most: u32) -> Result<()> {
    let mut update = db.prepare(
        "UPDATE batch_rows SET retries = retries + 1 WHERE batch = ? AND place = ? AND retries < ?",
    )?;
    places.iter().try_for_each(|place| update.execute(params![batch, place, most]).map(drop))
}

/// For a batch that is stopped for good. A row that this cuts short has no result, like those
/// that never began.
pub fn close(db: &Connection, batch: &RunId) -> Result<()> {
    db.execute(
        &format!(
            "UPDATE batch_rows SET retries = retries + 1 WHERE batch = ?1 AND place IN (
                 SELECT row.place FROM {ROWS} AND status = 'cancelled'
             )"
        ),
        [batch],
    )?;
    recount(db, batch).map(drop)
}

/// `announce` tells its webhook.
pub fn pause(db: &Connection, batch: &RunId, why: &RunError, announce: bool) -> Result<()> {
    let changed = db.execute(
        "UPDATE runs SET status = 'waiting', error = ? WHERE id = ? AND error IS NULL AND ended_at IS NULL",
        params![Json(why), batch],
    )?;
    recount(db, batch)?;
    if changed == 1 && announce { deliveries::announce(db, batch, "run.waiting") } else { Ok(()) }
}

pub fn resume(db: &Connection, batch: &RunId, budget: Budget) -> Result<()> {
    db.execute(
        "UPDATE runs SET status = iif(error IS NULL, status, 'running'), error = NULL, budget = ?
         WHERE id = ? AND ended_at IS NULL",
        params![Json(budget), batch],
    )
    .map(drop)
}
