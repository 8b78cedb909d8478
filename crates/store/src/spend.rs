//! The `reservations`, `usage`, `key_days` and `forgotten_spending` tables.

use std::{collections::HashMap, sync::Arc};

use chrono::{NaiveDate, Utc};
use ghostswarm_protocol::{Owner, RunId, Usage, to_json};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{Result, Tx, columns, columns::Id, runs::Scope};

/// One call's cost. A reservation holds the upper bound, and a settled charge the actual cost.
#[derive(Clone, Debug)]
pub struct Charge {
    pub run: RunId,
    pub owner: Owner,
    pub day: NaiveDate,
    pub model: Arc<str>,
    pub usage: Usage,
    pub millis: u64,
}

/// The spending that counts against limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    /// Both `tokens` and `usd` include what is held.
    pub tokens: u64,
    pub usd: u64,
    pub millis: u64,
    pub held_tokens: u64,
    pub held_usd: u64,
}

/// What a key has spent.
#[derive(Debug)]
pub struct KeySpend {
    pub key: String,
    pub today: Amount,
    pub ever: Amount,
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

pub fn reserve(db: &Tx, number: u64, reserved: &Charge) -> Result<()> {
    let Usage { prompt_tokens, completion_tokens, usd, .. } = reserved.usage;
    db.prepare_cached("INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            Id(&reserved.run),
            number,
            reserved.day.to_string(),
            reserved.model,
            prompt_tokens,
            completion_tokens,
            usd.0,
            reserved.millis
        ])
        .map(drop)
}

pub fn release(db: &Tx, run: &RunId, number: u64) -> Result<()> {
    db.prepare_cached("DELETE FROM reservations WHERE run = ? AND number = ?")?
        .execute(params![Id(run), number])
        .map(drop)
}

/// Adds a call to its run, that run's ancestors, and its key.
pub fn charge(db: &Tx, charge: &Charge) -> Result<()> {
    let usage @ Usage { prompt_tokens, completion_tokens, calls, estimated, held_tokens, .. } =
        charge.usage;
    let Usage { cached_tokens, cache_write_tokens, reasoning_tokens, .. } = usage;
    let (usd, held_usd) = (usage.usd.0, usage.held_usd.0);
    let (key, user, day) =
        (&charge.owner.key, charge.owner.user_or_empty(), charge.day.to_string());
    for run in charge.run.lineage() {
        db.prepare_cached(
            "UPDATE runs SET prompt_tokens = prompt_tokens + ?, completion_tokens = completion_tokens + ?,
             calls = calls + ?, usd = usd + ?, estimated = estimated | ?,
             held_tokens = held_tokens + ?, held_usd = held_usd + ?, cached_tokens = cached_tokens + ?,
             cache_write_tokens = cache_write_tokens + ?, reasoning_tokens = reasoning_tokens + ? WHERE id = ?",
        )?
        .execute(params![
            prompt_tokens,
            completion_tokens,
            calls,
            usd,
            estimated,
            held_tokens,
            held_usd,
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens,
            run
        ])?;
    }
    db.prepare_cached(
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
         ON CONFLICT DO UPDATE SET
         prompt_tokens = prompt_tokens + ?5, completion_tokens = completion_tokens + ?6,
         calls = calls + ?7, usd = usd + ?8, estimated = estimated | ?9,
         held_tokens = held_tokens + ?10, held_usd = held_usd + ?11, cached_tokens = cached_tokens + ?12,
         cache_write_tokens = cache_write_tokens + ?13, reasoning_tokens = reasoning_tokens + ?14",
    )?
    .execute(params![
        key,
        day,
        user,
        charge.model,
        prompt_tokens,
        completion_tokens,
        calls,
        usd,
        estimated,
        held_tokens,
        held_usd,
        cached_tokens,
        cache_write_tokens,
        reasoning_tokens
    ])?;
    let (counted_tokens, counted_usd) = (usage.counted_tokens(), usage.counted_usd().0);
    db.prepare_cached(
        "INSERT INTO key_days VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
         tokens = tokens + ?3, usd = usd + ?4, millis = millis + ?5,
         held_tokens = held_tokens + ?6, held_usd = held_usd + ?7",
    )?
    .execute(params![key, day, counted_tokens, counted_usd, charge.millis, held_tokens, held_usd])
    .map(drop)
}

/// Stands for a forgotten user on one day, without their name.
pub type OwnerDigest = [u8; 32];

pub fn owner_digest(owner: &Owner, day: NaiveDate) -> OwnerDigest {
    Sha256::new().chain_update(day.to_string()).chain_update(to_json(owner)).finalize().into()
}

/// Moves what a user spent to their key's row without a user. Today's sum is also kept under a hash,
/// so that being forgotten gives nobody a new allowance.
pub fn make_anonymous(db: &Tx, owner: &Owner) -> Result<()> {
    let Some(user) = &owner.user else {
        return Ok(());
    };
    let today = Utc::now().date_naive();
    db.execute(
        "INSERT INTO forgotten_spending
         SELECT ?, key, day, sum(prompt_tokens + completion_tokens + held_tokens), sum(usd + held_usd),
             sum(held_tokens), sum(held_usd)
         FROM usage INDEXED BY usage_by_owner WHERE key = ? AND user = ? AND day = ? GROUP BY key, day
         ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens, usd = usd + excluded.usd,
             held_tokens = held_tokens + excluded.held_tokens, held_usd = held_usd + excluded.held_usd",
        params![owner_digest(owner, today), owner.key, user, today.to_string()],
    )?;
    db.execute(
        "INSERT INTO usage SELECT key, day, '', model, prompt_tokens, completion_tokens, calls, usd, estimated,
             held_tokens, held_usd, cached_tokens, cache_write_tokens, reasoning_tokens
         FROM usage INDEXED BY usage_by_owner WHERE key = ? AND user = ?
         ON CONFLICT DO UPDATE SET prompt_tokens = prompt_tokens + excluded.prompt_tokens,
             completion_tokens = completion_tokens + excluded.completion_tokens, calls = calls + excluded.calls,
             usd = usd + excluded.usd, estimated = max(estimated, excluded.estimated),
             held_tokens = held_tokens + excluded.held_tokens, held_usd = held_usd + excluded.held_usd,
             cached_tokens = cached_tokens + excluded.cached_tokens,
             cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
             reasoning_tokens = reasoning_tokens + excluded.reasoning_tokens",
        params![owner.key, user],
    )?;
    let delete = "DELETE FROM usage INDEXED BY usage_by_owner WHERE key = ? AND user = ?";
    db.execute(delete, params![owner.key, user]).map(drop)
}

/// Returns each root run that has reservations in its tree, with the command that holds it.
pub fn roots_with_reservations(db: &Tx) -> Result<Vec<(RunId, Option<String>)>> {
    db.prepare(
        "SELECT id, holder FROM runs
         WHERE id IN (SELECT substr(run, 1, instr(run || '.', '.') - 1) FROM reservations)",
    )?
    .query_map([], |row| Ok((columns::id(row, 0)?, row.get(1)?)))?
    .collect()
}

/// Charges as held all reservations that a crash left in a run's tree, since those calls may have
/// been billed.
pub fn hold_open_reservations(db: &Tx, root: &RunId) -> Result<()> {
    let left = db
        .prepare_cached(
            "SELECT reservations.*, key, user, 1 AS calls, 1 AS estimated, 0 AS held_tokens, 0 AS held_usd,
                 0 AS cached_tokens, 0 AS cache_write_tokens, 0 AS reasoning_tokens
             FROM reservations JOIN runs ON id = run
             WHERE run >= ?1 AND run < ?1 || '/'",
        )?
        .query_map([Id(root)], |row| {
            let reserved = Charge {
                run: columns::id(row, "run")?,
                owner: Owner::new(&row.get::<_, String>("key")?, Some(&row.get::<_, String>("user")?)),
                day: row.get::<_, columns::Named<_>>("day")?.0,
                model: row.get("model")?,
                usage: Usage::of_lost_call(columns::usage(row)?),
                millis: row.get("millis")?,
            };
            Ok((row.get("number")?, reserved))
        })?
        .collect::<Result<Vec<_>>>()?;
    left.iter().try_for_each(|(number, reserved)| {
        release(db, &reserved.run, *number).and_then(|()| charge(db, reserved))
    })
}

pub fn by_key(db: &Tx, today: NaiveDate) -> Result<Vec<KeySpend>> {
    const SUMMED: [&str; 5] = ["tokens", "usd", "millis", "held_tokens", "held_usd"];
    let sums = |factor: &str| SUMMED.map(|column| format!("sum({column} * {factor})")).join(", ");
    let amount = |row: &Row<'_>, first: usize| -> Result<Amount> {
        Ok(Amount {
            tokens: row.get(first)?,
            usd: row.get(first + 1)?,
            millis: row.get(first + 2)?,
            held_tokens: row.get(first + 3)?,
            held_usd: row.get(first + 4)?,
        })
    };
    let (of_today, of_all_days) = (sums("(day = ?1)"), sums("1"));
    db.prepare(&format!("SELECT key, {of_today}, {of_all_days} FROM key_days GROUP BY key"))?
        .query_map([today.to_string()], |row| {
            let (today, ever) = (amount(row, 1)?, amount(row, 1 + SUMMED.len())?);
            Ok(KeySpend { key: row.get(0)?, today, ever })
        })?
        .collect()
}

/// Returns what each owner has spent on one day. What forgotten users spent counts for nobody here,
/// although `usage` lists it under no user.
pub fn by_owner(db: &Tx, day: NaiveDate) -> Result<Vec<(Owner, Amount)>> {
    db.prepare(
        "SELECT key, user, sum(tokens) AS tokens, sum(usd) AS usd, sum(held_tokens) AS held_tokens,
                sum(held_usd) AS held_usd
         FROM (SELECT key, user, prompt_tokens + completion_tokens + held_tokens AS tokens,
                      usd + held_usd AS usd, held_tokens, held_usd
               FROM usage WHERE key IN (SELECT key FROM key_days WHERE day = ?1) AND day = ?1
               UNION ALL
               SELECT key, '', -tokens, -usd, -held_tokens, -held_usd FROM forgotten_spending WHERE day = ?1)
         GROUP BY key, user",
    )?
    .query_map([day.to_string()], |row| {
        let owner = Owner::new(&row.get::<_, String>(0)?, Some(&row.get::<_, String>(1)?));
        Ok((owner, user_amount(row)?))
    })?
    .collect()
}

/// Returns what each user who was forgotten on that day had spent on it.
pub fn by_forgotten_user(db: &Tx, day: NaiveDate) -> Result<HashMap<OwnerDigest, Amount>> {
    db.prepare("SELECT * FROM forgotten_spending WHERE day = ?")?
        .query_map([day.to_string()], |row| Ok((row.get("digest")?, user_amount(row)?)))?
        .collect()
}

/// Reads an end user's spending. Users have no limit on time.
fn user_amount(row: &Row<'_>) -> Result<Amount> {
    Ok(Amount {
        tokens: row.get("tokens")?,
        usd: row.get("usd")?,
        millis: 0,
        held_tokens: row.get("held_tokens")?,
        held_usd: row.get("held_usd")?,
    })
}

/// Returns usage grouped as `report` asks, newest day first.
pub fn report(db: &Tx, scope: &Scope, report: &Report) -> Result<Vec<UsageRow>> {
    let by = |dimension| report.group_by.contains(&dimension);
    db.prepare_cached(
        "SELECT iif(?1, day, NULL), iif(?2, key, NULL), iif(?3, nullif(user, ''), NULL), iif(?4, model, NULL),
                sum(prompt_tokens) AS prompt_tokens, sum(completion_tokens) AS completion_tokens,
                sum(calls) AS calls, sum(usd) AS usd, max(estimated) AS estimated,
                sum(held_tokens) AS held_tokens, sum(held_usd) AS held_usd, sum(cached_tokens) AS cached_tokens,
                sum(cache_write_tokens) AS cache_write_tokens, sum(reasoning_tokens) AS reasoning_tokens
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
