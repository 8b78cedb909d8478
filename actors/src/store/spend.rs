//! The `reservations`, `usage` and `key_days` tables.

use std::sync::Arc;

use chrono::NaiveDate;
use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{columns, runs::Scope};
use crate::protocol::{Owner, RunId, Usage, Usd};

/// One call's cost: the most that it can be while reserved, and what it was once settled.
#[derive(Clone, Debug)]
pub struct Charge {
    pub run: RunId,
    pub owner: Owner,
    pub day: NaiveDate,
    pub model: Arc<str>,
    pub usage: Usage,
    pub millis: u64,
}

/// What a key has spent.
#[derive(Debug)]
pub struct KeySpend {
    pub key: String,
    pub tokens_today: u64,
    pub usd_today: Usd,
    pub millis_today: u64,
    pub usd_ever: Usd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Key,
    User,
    Model,
    Day,
}

/// One group's usage. A dimension that the report is not grouped by is null.
#[derive(Debug, Serialize, ToSchema)]
pub struct UsageRow {
    pub key: Option<String>,
    pub user: Option<String>,
    pub model: Option<String>,
    pub day: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Default)]
pub struct Report {
    pub group_by: Vec<Dimension>,
    pub model: Option<String>,
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
    pub offset: u32,
    pub limit: u32,
}

pub fn reserve(db: &Connection, number: u64, most: &Charge) -> Result<()> {
    let Usage { prompt_tokens, completion_tokens, usd, .. } = most.usage;
    db.prepare_cached("INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            most.run,
            number,
            most.day.to_string(),
            most.model,
            prompt_tokens,
            completion_tokens,
            usd.0,
            most.millis
        ])
        .map(drop)
}

pub fn release(db: &Connection, run: &RunId, number: u64) -> Result<()> {
    db.prepare_cached("DELETE FROM reservations WHERE run = ? AND number = ?")?
        .execute(params![run, number])
        .map(drop)
}

/// Adds a call to its run, that run's ancestors, and its key.
pub fn charge(db: &Connection, charge: &Charge) -> Result<()> {
    let Usage { prompt_tokens, completion_tokens, total_tokens, calls, usd, estimated } =
        charge.usage;
    let (key, user, day) =
        (&charge.owner.key, charge.owner.user_or_empty(), charge.day.to_string());
    for run in charge.run.lineage() {
        db.prepare_cached(
            "UPDATE runs SET prompt_tokens = prompt_tokens + ?, completion_tokens = completion_tokens + ?,
             calls = calls + ?, usd = usd + ?, estimated = estimated | ? WHERE id = ?",
        )?
        .execute(params![prompt_tokens, completion_tokens, calls, usd.0, estimated, run])?;
    }
    db.prepare_cached(
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET
         prompt_tokens = prompt_tokens + ?5, completion_tokens = completion_tokens + ?6,
         calls = calls + ?7, usd = usd + ?8, estimated = estimated | ?9",
    )?
    .execute(params![
        key,
        day,
        user,
        charge.model,
        prompt_tokens,
        completion_tokens,
        calls,
        usd.0,
        estimated
    ])?;
    db.prepare_cached(
        "INSERT INTO key_days VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET
         tokens = tokens + ?3, usd = usd + ?4, millis = millis + ?5",
    )?
    .execute(params![key, day, total_tokens, usd.0, charge.millis])
    .map(drop)
}

/// Each root run that has reservations in its tree, with the command that holds it.
pub fn reservers(db: &Connection) -> Result<Vec<(RunId, Option<String>)>> {
    db.prepare(
        "SELECT id, holder FROM runs
         WHERE id IN (SELECT substr(run, 1, instr(run || '.', '.') - 1) FROM reservations)",
    )?
    .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
    .collect()
}

/// Charges in full what a crash left reserved in a run's tree: the calls may have been made.
pub fn forfeit(db: &Connection, root: &RunId) -> Result<()> {
    let left = db
        .prepare_cached(
            "SELECT reservations.*, key, user, 1 AS calls, 1 AS estimated FROM reservations JOIN runs ON id = run
             WHERE run >= ?1 AND run < ?1 || '/'",
        )?
        .query_map([root], |row| {
            let most = Charge {
                run: row.get("run")?,
                owner: Owner::new(&row.get::<_, String>("key")?, Some(&row.get::<_, String>("user")?)),
                day: row.get::<_, columns::Named<_>>("day")?.0,
                model: row.get("model")?,
                usage: columns::usage(row)?,
                millis: row.get("millis")?,
            };
            Ok((row.get("number")?, most))
        })?
        .collect::<Result<Vec<_>>>()?;
    left.iter().try_for_each(|(number, most)| {
        release(db, &most.run, *number).and_then(|()| charge(db, most))
    })
}

pub fn by_key(db: &Connection, today: NaiveDate) -> Result<Vec<KeySpend>> {
    db.prepare(
        "SELECT key, sum(tokens * (day = ?1)), sum(usd * (day = ?1)), sum(millis * (day = ?1)), sum(usd)
         FROM key_days GROUP BY key",
    )?
    .query_map([today.to_string()], |row| {
        Ok(KeySpend {
            key: row.get(0)?,
            tokens_today: row.get(1)?,
            usd_today: Usd(row.get(2)?),
            millis_today: row.get(3)?,
            usd_ever: Usd(row.get(4)?),
        })
    })?
    .collect()
}

/// Newest day first.
pub fn report(db: &Connection, scope: &Scope, report: &Report) -> Result<Vec<UsageRow>> {
    let by = |dimension| report.group_by.contains(&dimension);
    db.prepare_cached(
        "SELECT iif(?1, day, NULL), iif(?2, key, NULL), iif(?3, nullif(user, ''), NULL), iif(?4, model, NULL),
                sum(prompt_tokens) AS prompt_tokens, sum(completion_tokens) AS completion_tokens,
                sum(calls) AS calls, sum(usd) AS usd, max(estimated) AS estimated
         FROM usage WHERE key = coalesce(?5, key) AND user = coalesce(?6, user) AND model = coalesce(?7, model)
           AND day >= coalesce(?8, day) AND day <= coalesce(?9, day)
         GROUP BY 1, 2, 3, 4 ORDER BY 1 DESC, 2, 3, 4 LIMIT ?10 OFFSET ?11",
    )?
    .query_map(
        params![
            by(Dimension::Day),
            by(Dimension::Key),
            by(Dimension::User),
            by(Dimension::Model),
            scope.key,
            scope.user,
            report.model,
            report.from.map(|day| day.to_string()),
            report.to.map(|day| day.to_string()),
            report.limit,
            report.offset,
        ],
        |row| Ok(UsageRow { day: row.get(0)?, key: row.get(1)?, user: row.get(2)?, model: row.get(3)?, usage: columns::usage(row)? }),
    )?
    .collect()
}
