//! The `sleeps` and `sleep_changes` tables.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, Utc};
use ghostswarm_protocol::{Budget, Change, Owner, RunId, SleepReport, Tokens};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Named, Time},
    runs,
    runs::Scope,
};

/// The data needed to undo a change. Each stage of a sleep interprets its own variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    Nothing,
    Dream(Value),
    Lesson(Value),
    Graduation(Value),
}

/// Records a change in a sleep's report. Call it in the transaction that makes the change.
pub fn log(db: &Tx, run: &RunId, change: &Change, undo: &Undo) -> Result<()> {
    let Change { kind, memory, text, sources, trial } = change;
    let (kind, text) = (<&str>::from(kind), ghostswarm_protocol::excerpt(text, 1000));
    db.prepare_cached("INSERT INTO sleep_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            Id(run),
            kind,
            Id(memory),
            text,
            Json(sources),
            trial.map(Json),
            Json(undo)
        ])
        .map(drop)
}

pub fn insert(db: &Tx, run: &RunId, owner: &Owner) -> Result<()> {
    db.prepare_cached("INSERT INTO sleeps (run, key, user) VALUES (?, ?, ?)")?
        .execute(params![Id(run), owner.key, owner.user_or_empty()])
        .map(drop)
}

/// Returns the day whose token allowance a sleep uses, or `None` if it has not been given one yet.
pub fn day(db: &Tx, run: &RunId) -> Result<Option<NaiveDate>> {
    let day: Option<String> = db
        .prepare_cached("SELECT day FROM sleeps WHERE run = ?")?
        .query_row([Id(run)], |row| row.get(0))?;
    Ok(day.and_then(|day| day.parse().ok()))
}

/// Grants a sleep at most `tokens` of a day's allowance, and returns its budget.
pub fn allow(db: &Tx, run: &RunId, day: NaiveDate, tokens: Tokens) -> Result<Budget> {
    let cap = runs::get(db, &Scope::default(), run)?.map(|run| run.budget).unwrap_or_default();
    let budget = Budget { tokens: Some(tokens), ..Budget::default() }.within(cap);
    db.prepare_cached("UPDATE runs SET budget = ? WHERE id = ?")?
        .execute(params![Json(budget), Id(run)])?;
    db.prepare_cached("UPDATE sleeps SET day = ? WHERE run = ?")?
        .execute(params![day.to_string(), Id(run)])
        .map(|_| budget)
}

/// Returns the tokens that all sleeps have spent on a day. With `held`, an unfinished sleep counts
/// with its whole budget.
pub fn spent(db: &Tx, day: NaiveDate, held: bool) -> Result<Tokens> {
    db.prepare_cached(
        "SELECT (SELECT coalesce(sum(max(prompt_tokens + completion_tokens + held_tokens, iif(?2 AND ended_at IS NULL, budget ->> 'tokens', 0))), 0)
                 FROM sleeps JOIN runs ON id = run WHERE day = ?1)
              + (SELECT coalesce(sum(tokens), 0) FROM erased_sleeps WHERE day = ?1)",
    )?
    .query_row(params![day.to_string(), held], |row| row.get(0))
}

/// An owner's newest sleep. Ids sort by time.
pub fn newest(db: &Tx, owner: &Owner) -> Result<Option<RunId>> {
    db.prepare_cached("SELECT max(run) FROM sleeps WHERE key = ? AND user = ?")?
        .query_row(params![owner.key, owner.user_or_empty()], |row| columns::id(row, 0))
}

/// Returns the server's active root runs, each with whether it is a sleep and with its owner.
/// Waiting runs and memory runs are left out.
pub fn active_roots(db: &Tx) -> Result<Vec<(RunId, bool, Owner)>> {
    db.prepare_cached(
        "SELECT id, kind = 'sleep', key, user FROM runs INDEXED BY runs_unfinished WHERE ended_at IS NULL AND parent IS NULL
         AND status != 'waiting' AND kind != 'memory' AND holder IS NULL",
    )?
    .query_map([], |row| Ok((columns::id(row, 0)?, row.get(1)?, columns::owner(row)?)))?
    .collect()
}

pub fn counts(db: &Tx, run: &RunId) -> Result<BTreeMap<String, u32>> {
    db.prepare_cached("SELECT kind, count(*) FROM sleep_changes WHERE run = ? GROUP BY kind")?
        .query_map([Id(run)], |row| row.try_into())?
        .collect()
}

/// Returns a sleep's report with its first `limit` changes.
pub fn report(db: &Tx, scope: &Scope, id: &RunId, limit: u32) -> Result<Option<SleepReport>> {
    let undone_at = db
        .prepare_cached("SELECT undone_at FROM sleeps WHERE run = ?")?
        .query_row([Id(id)], |row| columns::time(row, "undone_at"))
        .optional()?;
    let Some((run, undone_at)) = runs::get(db, scope, id)?.zip(undone_at) else {
        return Ok(None);
    };
    let changes = db
        .prepare_cached("SELECT kind, memory, text, sources, trial FROM sleep_changes WHERE run = ? ORDER BY id LIMIT ?")?
        .query_map(params![Id(id), limit], |row| {
            Ok(Change { kind: row.get::<_, Named<_>>(0)?.0, memory: columns::id(row, 1)?, text: row.get(2)?, sources: row.get::<_, Json<_>>(3)?.0, trial: columns::json(row, "trial")? })
        })?
        .collect::<Result<_>>()?;
    Ok(Some(SleepReport { run, changes, undone_at }))
}

/// Lists sleeps, newest first.
pub fn recent(db: &Tx, scope: &Scope, limit: u32) -> Result<Vec<RunId>> {
    db.prepare_cached("SELECT run FROM sleeps WHERE key = coalesce(?, key) AND user = coalesce(?, user) ORDER BY run DESC LIMIT ?")?
        .query_map(params![scope.key, scope.user, limit], |row| columns::id(row, 0))?
        .collect()
}

/// Marks a sleep as undone, and returns the data to undo its changes, newest first. A second call
/// returns nothing.
pub fn take_undo_records(db: &Tx, run: &RunId, now: DateTime<Utc>) -> Result<Vec<Undo>> {
    if db
        .prepare_cached("UPDATE sleeps SET undone_at = ? WHERE run = ? AND undone_at IS NULL")?
        .execute(params![Time(now), Id(run)])?
        == 0
    {
        return Ok(Vec::new());
    }
    db.prepare_cached("SELECT undo FROM sleep_changes WHERE run = ? ORDER BY id DESC")?
        .query_map([Id(run)], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
        .collect()
}
