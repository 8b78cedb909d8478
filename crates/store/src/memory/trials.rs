//! The tables behind lessons: the failure cases that they come from (`setbacks`), the tasks that
//! they are tested on (`exams`), their trials, and practice. The table `frontier` counts the
//! tries and passes for each topic of practice.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{FailureCase, MemoryId, Owner, RunId, Topic, TrialTask};
use rusqlite::{OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

/// These limits apply to each owner. The oldest rows are dropped first.
const MAX_FAILURE_CASES: u32 = 50;
pub const MAX_TRIAL_TASKS: u32 = 500;
const MAX_FAILURES: u32 = 5;
/// The condition that a user's message holds the task of a failure case, or is the correction in
/// its outcome.
const QUOTES: &str = "kind = 'message' AND role = 'user' AND (instr(text, substr(body ->> 'task', 1, 200)) \
    OR instr(body ->> 'outcome', ': ' || substr(trim(text), 1, 200)))";
const TRIAL_IS_DUE: &str = "not_before <= ?1 AND needs <= (SELECT count(*) FROM exams WHERE exams.owner = trials.owner AND id > seen)";

/// The fields of a trial task that are needed to choose one.
pub struct TrialTaskSummary {
    pub id: i64,
    pub digest: String,
    /// Whether the task has a check, and so needs the sandbox.
    pub checked: bool,
    /// The task's search terms, separated by spaces.
    pub terms: String,
}

/// The condition under which a trial continues.
#[derive(Clone, Copy, Default)]
pub struct Due {
    /// The number of trial tasks that must be newer than `seen`.
    pub needs: u32,
    pub seen: i64,
    pub not_before: DateTime<Utc>,
}

/// Returns the owners with a failure case or a due trial and, if `practising`, those with practice
/// that is due.
pub fn owners(db: &Tx, now: DateTime<Utc>, practising: bool) -> Result<Vec<Owner>> {
    db.prepare_cached(&format!(
        "SELECT key, user FROM owners WHERE key IS NOT NULL AND number IN (SELECT owner FROM setbacks
         UNION SELECT owner FROM trials WHERE {TRIAL_IS_DUE} UNION SELECT owner FROM practice WHERE due > 0 AND ?2)"
    ))?
    .query_map(params![Time(now), practising], columns::owner)?
    .collect()
}

pub fn add_failure_case(
    db: &Tx,
    id_range: OwnerIdRange,
    run: &RunId,
    case: &FailureCase,
) -> Result<()> {
    db.prepare_cached("INSERT INTO setbacks (owner, run, body) VALUES (?, ?, ?)")?
        .execute(params![id_range.number, Id(run), Json(case)])?;
    keep_newest(db, id_range, "setbacks", MAX_FAILURE_CASES)
}

pub fn oldest_failure_case(
    db: &Tx,
    id_range: OwnerIdRange,
) -> Result<Option<(i64, RunId, FailureCase)>> {
    db.prepare_cached(
        "SELECT id, run, body FROM setbacks WHERE owner = ? ORDER BY failures, id LIMIT 1",
    )?
    .query_row([id_range.number], |row| {
        Ok((row.get(0)?, columns::id(row, 1)?, row.get::<_, Json<_>>(2)?.0))
    })
    .optional()
}

/// Removes a failure case. Returns false if it was already gone.
pub fn remove_failure_case(db: &Tx, id_range: OwnerIdRange, id: i64) -> Result<bool> {
    db.prepare_cached("DELETE FROM setbacks WHERE id = ? AND owner = ?")?
        .execute([id, id_range.number])
        .map(|deleted| deleted > 0)
}

/// Counts a failed attempt to reflect on a failure case. That moves it behind the others, and
/// deletes it after too many attempts.
pub fn defer_failure_case(db: &Tx, id: i64) -> Result<()> {
    db.prepare_cached("UPDATE setbacks SET failures = failures + 1 WHERE id = ?")?.execute([id])?;
    db.prepare_cached("DELETE FROM setbacks WHERE id = ? AND failures >= ?")?
        .execute(params![id, MAX_FAILURES])
        .map(drop)
}

/// Deletes the failure cases that quote a message.
pub fn forget_failure_cases(db: &Tx, id_range: OwnerIdRange, message: MemoryId) -> Result<()> {
    db.prepare_cached(&format!(
        "DELETE FROM setbacks WHERE owner = ? AND EXISTS (SELECT 1 FROM memories WHERE id = ? AND {QUOTES})"
    ))?
    .execute(params![id_range.number, Id(message)])
    .map(drop)
}

/// Returns the messages that a failure case quotes, among its owner's newest memories.
pub fn quoted_by(db: &Tx, id_range: OwnerIdRange, case: i64) -> Result<Vec<MemoryId>> {
    db.prepare_cached(&format!(
        "SELECT recent.id FROM setbacks, (
             SELECT * FROM memories WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 2000
         ) AS recent WHERE setbacks.id = ? AND {QUOTES} LIMIT 4"
    ))?
    .query_map(params![Id(id_range.lower_bound()), Id(id_range.last()), case], |row| {
        columns::id(row, 0)
    })?
    .collect()
}

/// Adds a trial task. One that is already known keeps its id, and gets the new answer or check.
pub fn add_trial_task(
    db: &Tx,
    id_range: OwnerIdRange,
    digest: &str,
    terms: &str,
    trial_task: &TrialTask,
) -> Result<()> {
    db.prepare_cached("INSERT INTO exams VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET checked = excluded.checked, body = excluded.body")?
        .execute(params![id_range.number, digest, trial_task.check.is_some(), terms, Json(trial_task)])?;
    keep_newest(db, id_range, "exams", MAX_TRIAL_TASKS)
}

/// Lists the trial tasks, oldest first.
pub fn trial_tasks(db: &Tx, id_range: OwnerIdRange) -> Result<Vec<TrialTaskSummary>> {
    db.prepare_cached("SELECT id, digest, checked, terms FROM exams WHERE owner = ? ORDER BY id")?
        .query_map([id_range.number], |row| {
            Ok(TrialTaskSummary {
                id: row.get(0)?,
                digest: row.get(1)?,
                checked: row.get(2)?,
                terms: row.get(3)?,
            })
        })?
        .collect()
}

pub fn trial_task(db: &Tx, id_range: OwnerIdRange, id: i64) -> Result<TrialTask> {
    db.prepare_cached("SELECT body FROM exams WHERE id = ? AND owner = ?")?
        .query_row([id, id_range.number], |row| Ok(row.get::<_, Json<_>>(0)?.0))
}

pub fn clear_trial_tasks(db: &Tx, id_range: OwnerIdRange) -> Result<()> {
    db.prepare_cached("DELETE FROM exams WHERE owner = ?")?.execute([id_range.number]).map(drop)
}

/// Stores a trial's state, unless its lesson has been forgotten meanwhile.
pub fn save_trial(
    db: &Tx,
    id_range: OwnerIdRange,
    lesson: MemoryId,
    due: Due,
    state: &impl Serialize,
) -> Result<()> {
    db.prepare_cached(
        "INSERT OR REPLACE INTO trials SELECT id, ?, ?, ?, ?, ? FROM memories WHERE id = ?",
    )?
    .execute(params![
        id_range.number,
        due.seen,
        due.needs,
        Time(due.not_before),
        Json(state),
        Id(lesson)
    ])
    .map(drop)
}

pub fn due_trial<T: DeserializeOwned>(
    db: &Tx,
    id_range: OwnerIdRange,
    now: DateTime<Utc>,
) -> Result<Option<(MemoryId, T)>> {
    db.prepare_cached(&format!("SELECT lesson, body FROM trials WHERE owner = ?2 AND {TRIAL_IS_DUE} ORDER BY lesson LIMIT 1"))?
        .query_row(params![Time(now), id_range.number], |row| Ok((columns::id(row, 0)?, row.get::<_, Json<_>>(1)?.0)))
        .optional()
}

/// Makes the trials that wait for any new task consider the old tasks again.
pub fn reopen_trials(db: &Tx, id_range: OwnerIdRange) -> Result<()> {
    db.prepare_cached("UPDATE trials SET seen = 0 WHERE owner = ? AND needs = 1")?
        .execute([id_range.number])
        .map(drop)
}

pub fn count_trials(db: &Tx, id_range: OwnerIdRange) -> Result<u32> {
    db.prepare_cached("SELECT count(*) FROM trials JOIN skills ON id = lesson WHERE trials.owner = ? AND accepted = 0")?.query_row([id_range.number], |row| row.get(0))
}

pub fn end_trial(db: &Tx, lesson: MemoryId) -> Result<()> {
    db.prepare_cached("DELETE FROM trials WHERE lesson = ?")?.execute([Id(lesson)]).map(drop)
}

/// How many challenges are due, and the state of practice.
pub fn practice<T: DeserializeOwned + Default>(
    db: &Tx,
    id_range: OwnerIdRange,
) -> Result<(u32, T)> {
    db.prepare_cached("SELECT due, body FROM practice WHERE owner = ?")?
        .query_row([id_range.number], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))
        .optional()
        .map(Option::unwrap_or_default)
}

pub fn save_practice(
    db: &Tx,
    id_range: OwnerIdRange,
    due: u32,
    state: &impl Serialize,
) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO practice VALUES (?, ?, ?)")?
        .execute(params![id_range.number, due, Json(state)])
        .map(drop)
}

/// Counts one practice attempt on a topic. `passed` is `None` for a challenge that was discarded.
pub fn count_try(db: &Tx, id_range: OwnerIdRange, topic: &str, passed: Option<bool>) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO frontier VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET tries = tries + excluded.tries, passed = passed + excluded.passed, unfit = unfit + excluded.unfit",
    )?
    .execute(params![id_range.number, topic, passed.is_some(), passed == Some(true), passed.is_none()])
    .map(drop)
}

/// Returns the results of practice, by topic.
pub fn frontier(db: &Tx, id_range: OwnerIdRange) -> Result<Vec<Topic>> {
    db.prepare_cached("SELECT topic, tries, passed, unfit FROM frontier WHERE owner = ?")?
        .query_map([id_range.number], |row| {
            Ok(Topic {
                topic: row.get(0)?,
                tries: row.get(1)?,
                passed: row.get(2)?,
                unfit: row.get(3)?,
            })
        })?
        .collect()
}

fn keep_newest(db: &Tx, id_range: OwnerIdRange, table: &str, limit: u32) -> Result<()> {
    db.prepare_cached(&format!("DELETE FROM {table} WHERE owner = ?1 AND id <= (SELECT id FROM {table} WHERE owner = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)"))?
        .execute(params![id_range.number, limit])
        .map(drop)
}
