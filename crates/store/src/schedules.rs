//! The `schedules` table.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunId, Schedule, ScheduleSpec, ScheduleStatus};
use rusqlite::{OptionalExtension, Row, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
    runs::Scope,
};

/// The condition for schedules that may fire.
const MAY_FIRE: &str = "pause_reason IS NULL AND NOT running";

#[derive(Clone, Debug)]
pub struct Stored {
    pub id: String,
    pub owner: Owner,
    pub created_at: DateTime<Utc>,
    pub revision: u64,
    pub next_at: Option<DateTime<Utc>>,
    pub pause_reason: Option<String>,
    pub failures: u32,
    pub last_run: Option<RunId>,
    /// Whether the end of `last_run` has yet to be recorded.
    pub running: bool,
    pub last_result: Option<String>,
    pub spec: ScheduleSpec,
}

impl Stored {
    pub fn view(&self) -> Schedule {
        let status = match (&self.pause_reason, self.next_at) {
            (Some(_), _) => ScheduleStatus::Paused,
            (None, Some(_)) => ScheduleStatus::Active,
            (None, None) => ScheduleStatus::Finished,
        };
        Schedule {
            id: self.id.clone(),
            user: self.owner.user.as_deref().map(Into::into),
            status,
            paused: status == ScheduleStatus::Paused,
            pause_reason: self.pause_reason.clone(),
            created_at: self.created_at,
            next_at: self.next_at.filter(|_| status == ScheduleStatus::Active),
            last_run_id: self.last_run.clone(),
            failures: self.failures,
            given: self.spec.given.clone(),
        }
    }
}

pub fn insert(db: &Tx, new: &Stored) -> Result<()> {
    let Stored { id, owner, created_at, next_at, pause_reason, spec, .. } = new;
    db.prepare_cached("INSERT INTO schedules (id, key, user, created_at, next_at, pause_reason, routine) VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![id, owner.key, owner.user_or_empty(), Time(*created_at), next_at.map(Time), pause_reason, Json(spec)])
        .map(drop)
}

/// Updates a schedule. Fails if the row has changed since it was read.
pub fn save(db: &Tx, schedule: &Stored) -> Result<()> {
    let Stored {
        id,
        revision,
        next_at,
        pause_reason,
        failures,
        last_run,
        running,
        last_result,
        spec,
        ..
    } = schedule;
    db.prepare_cached(
        "UPDATE schedules SET revision = revision + 1, next_at = ?, pause_reason = ?, failures = ?, last_run = ?,
             running = ?, last_result = ?, routine = ?
         WHERE id = ? AND revision = ?",
    )?
    .execute(params![next_at.map(Time), pause_reason, failures, Id(last_run), running, last_result, Json(spec), id, revision])
    .and_then(columns::exactly_one)
}

pub fn mark_run(db: &Tx, run: &RunId, schedule: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET schedule_id = ? WHERE id = ?")?
        .execute(params![schedule, Id(run)])
        .map(drop)
}

pub fn delete(db: &Tx, owner: &Owner, id: &str) -> Result<bool> {
    db.prepare_cached("DELETE FROM schedules WHERE id = ? AND key = ? AND user = ?")?
        .execute(params![id, owner.key, owner.user_or_empty()])
        .map(|deleted| deleted > 0)
}

pub fn get(db: &Tx, id: &str) -> Result<Option<Stored>> {
    db.prepare_cached("SELECT * FROM schedules WHERE id = ?")?.query_row([id], stored).optional()
}

/// Lists schedules, newest first.
pub fn list(db: &Tx, scope: &Scope, before: Option<&str>, limit: u32) -> Result<Vec<Schedule>> {
    db.prepare_cached("SELECT * FROM schedules WHERE key = ?1 AND user = coalesce(?2, user) AND id < ?3 ORDER BY id DESC LIMIT ?4")?
        .query_map(params![scope.key, scope.user, before.unwrap_or("~"), limit], |row| Ok(stored(row)?.view()))?
        .collect()
}

/// Counts an owner's schedules that may still fire, other than `excluded`.
pub fn unfinished(db: &Tx, owner: &Owner, excluded: &str) -> Result<usize> {
    db.prepare_cached("SELECT count(*) FROM schedules WHERE key = ? AND user = ? AND id != ? AND next_at IS NOT NULL")?
        .query_row(params![owner.key, owner.user_or_empty(), excluded], |row| row.get(0))
}

/// Lists the schedules that are due, the longest overdue first.
pub fn due(db: &Tx, now: DateTime<Utc>, limit: u32) -> Result<Vec<Stored>> {
    db.prepare_cached(&format!(
        "SELECT * FROM schedules WHERE {MAY_FIRE} AND next_at <= ? ORDER BY next_at LIMIT ?"
    ))?
    .query_map(params![Time(now), limit], stored)?
    .collect()
}

pub fn next_due(db: &Tx) -> Result<Option<DateTime<Utc>>> {
    db.prepare_cached(&format!("SELECT min(next_at) AS first FROM schedules WHERE {MAY_FIRE}"))?
        .query_row([], |row| columns::time(row, "first"))
}

/// Returns the runs whose ends are not recorded yet, each with its schedule and whether it has
/// ended.
pub fn firings(db: &Tx) -> Result<Vec<(RunId, String, bool)>> {
    db.prepare_cached("SELECT last_run, id, NOT EXISTS (SELECT 1 FROM runs WHERE id = last_run AND ended_at IS NULL) FROM schedules WHERE running")?
        .query_map([], |row| Ok((columns::id(row, 0)?, row.get(1)?, row.get(2)?)))?
        .collect()
}

fn stored(row: &Row<'_>) -> Result<Stored> {
    Ok(Stored {
        id: row.get("id")?,
        owner: columns::owner(row)?,
        created_at: row.get::<_, Time>("created_at")?.0,
        revision: row.get("revision")?,
        next_at: columns::time(row, "next_at")?,
        pause_reason: row.get("pause_reason")?,
        failures: row.get("failures")?,
        last_run: columns::id(row, "last_run")?,
        running: row.get("running")?,
        last_result: row.get("last_result")?,
        spec: row.get::<_, Json<_>>("routine")?.0,
    })
}
