//! The `runs` table.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Budget, Kind, Output, Owner, RunError, RunId, RunView, Status};
use rusqlite::{OptionalExtension, Row, params, types::Type};
use serde_json::json;

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Named, Time},
    deliveries,
};

/// What is known of a run when it is accepted.
#[derive(Clone, Debug)]
pub struct RunHeader {
    pub id: RunId,
    pub kind: Kind,
    /// The version of the logic that executes the run.
    pub version: u32,
    pub owner: Owner,
    pub resumable: bool,
    pub created_at: DateTime<Utc>,
    pub budget: Budget,
    pub title: Option<String>,
}

/// An `Idempotency-Key`, and a hash of the request that came with it.
#[derive(Clone, Debug)]
pub struct Idempotency {
    pub key: String,
    pub fingerprint: Vec<u8>,
}

/// Whose runs and usage a caller may see.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `None` matches every key, which only an admin may ask for.
    pub key: Option<String>,
    pub user: Option<String>,
}

impl Scope {
    /// Returns the scope that matches exactly this owner.
    pub fn of(owner: &Owner) -> Self {
        Self { key: Some(owner.key.to_string()), user: Some(owner.user_or_empty().into()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub status: Option<Status>,
    /// If set, the children of this run are listed instead of root runs.
    pub parent: Option<RunId>,
    pub schedule: Option<String>,
    pub before: Option<RunId>,
    pub limit: u32,
}

pub fn insert(
    db: &Tx,
    run: &RunHeader,
    holder: Option<&str>,
    idempotency: Option<&Idempotency>,
) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO runs (id, parent, kind, version, key, user, status, resumable, holder, created_at,
                           title, budget, idempotency_key, fingerprint)
         VALUES (?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        Id(&run.id),
        Id(run.id.parent()),
        run.kind.as_str(),
        run.version,
        run.owner.key,
        run.owner.user_or_empty(),
        run.resumable,
        holder,
        Time(run.created_at),
        run.title,
        Json(run.budget),
        idempotency.map(|given| &given.key),
        idempotency.map(|given| &given.fingerprint),
    ])
    .map(drop)
}

/// Returns the run that an `Idempotency-Key` was first used for, with the hash of that request.
pub fn first_use(db: &Tx, owner: &Owner, key: &str) -> Result<Option<(RunId, Vec<u8>)>> {
    db.prepare_cached(
        "SELECT id, fingerprint FROM runs WHERE key = ? AND user = ? AND idempotency_key = ?",
    )?
    .query_row(params![owner.key, owner.user_or_empty(), key], |row| {
        Ok((columns::id(row, 0)?, row.get(1)?))
    })
    .optional()
}

/// Marks a run as running. A paused run stays paused.
pub fn begin(db: &Tx, id: &RunId, attempt: u32) -> Result<()> {
    db.prepare_cached(
        "UPDATE runs SET status = iif(error IS NULL, 'running', status), attempt = ? WHERE id = ?",
    )?
    .execute(params![attempt, Id(id)])
    .map(drop)
}

/// Pauses a run, which is stored as an error without an end time. With `announce`, its webhook is
/// notified.
pub fn pause(db: &Tx, id: &RunId, why: &RunError, announce: bool) -> Result<()> {
    let changed = db.execute(
        "UPDATE runs SET status = 'waiting', error = ? WHERE id = ? AND error IS NULL AND ended_at IS NULL",
        params![Json(why), Id(id)],
    )?;
    if changed == 1 && announce { notify_webhook(db, id, "run.waiting") } else { Ok(()) }
}

/// Ends a run's pause, if it has one, and replaces its budget if one is given.
pub fn resume(db: &Tx, id: &RunId, budget: Option<Budget>) -> Result<()> {
    db.execute(
        "UPDATE runs SET status = iif(error IS NULL, status, 'running'), error = NULL,
         budget = coalesce(?, budget) WHERE id = ? AND ended_at IS NULL",
        params![budget.map(Json), Id(id)],
    )
    .map(drop)
}

/// Passes a run to another command, or with `None` to the server.
pub fn hand_over(db: &Tx, id: &RunId, holder: Option<&str>) -> Result<()> {
    db.execute("UPDATE runs SET holder = ? WHERE id = ?", params![holder, Id(id)]).map(drop)
}

/// Sets the fields that a run shows until it has a result. `output` is JSON.
pub fn report(db: &Tx, id: &RunId, output: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET output = ? WHERE id = ? AND ended_at IS NULL")?
        .execute(params![output, Id(id)])
        .map(drop)
}

/// Ends a run. `output` is JSON; without it, what the run last reported stays.
pub fn end(
    db: &Tx,
    id: &RunId,
    end_order: u32,
    time: DateTime<Utc>,
    output: Option<&str>,
    error: Option<&RunError>,
) -> Result<()> {
    let changed = db
        .prepare_cached("UPDATE runs SET status = ?, ended_at = ?, place = ?, output = coalesce(?, output), error = ? WHERE id = ?")?
        .execute(params![Status::after(error).as_str(), Time(time), end_order, output, error.map(Json), Id(id)])?;
    // Nobody waited for the run's first write, so a failure of that write is first detected here.
    if changed == 1 {
        announce_end(db, id, error)
    } else {
        Err(rusqlite::Error::StatementChangedRows(changed))
    }
}

/// Ends a run and its descendants with `error`, except those that have already ended.
pub fn end_unfinished_tree(
    db: &Tx,
    id: &RunId,
    time: DateTime<Utc>,
    error: &RunError,
) -> Result<()> {
    db.prepare_cached(
        "UPDATE runs SET status = ?2, ended_at = ?3, error = ?4
         WHERE id >= ?1 AND id < ?1 || '/' AND (id = ?1 OR id > ?1 || '.') AND ended_at IS NULL",
    )?
    .execute(params![Id(id), Status::after(Some(error)).as_str(), Time(time), Json(error)])
    .map(drop)
}

/// Notifies a root run's webhook that the run has ended.
pub fn announce_end(db: &Tx, id: &RunId, error: Option<&RunError>) -> Result<()> {
    if !id.is_root() {
        return Ok(());
    }
    notify_webhook(db, id, &format!("run.{}", Status::after(error).as_str()))
}

/// Queues the run's current state for its webhook, if it has one. `event` is a name such as
/// `run.waiting`.
pub(crate) fn notify_webhook(db: &Tx, id: &RunId, event: &str) -> Result<()> {
    let url: Option<String> = db
        .prepare_cached("SELECT webhook FROM runs WHERE id = ? AND webhook IS NOT NULL")?
        .query_row([Id(id)], |row| row.get(0))
        .optional()?;
    let Some(url) = url else { return Ok(()) };
    deliveries::queue(db, id, &url, event, json!(get(db, &Scope::default(), id)?))
}

pub fn get(db: &Tx, scope: &Scope, id: &RunId) -> Result<Option<RunView>> {
    db.prepare_cached("SELECT * FROM runs WHERE id = ?1 AND key = coalesce(?2, key) AND user = coalesce(?3, user)")?
        .query_row(params![Id(id), scope.key, scope.user], |row| view_with_warnings(db, row))
        .optional()
}

/// Lists runs, newest first.
pub fn list(db: &Tx, scope: &Scope, filter: &Filter) -> Result<Vec<RunView>> {
    // Only the condition that selects an index varies. '/' is the character after '.', so it bounds
    // a run's children.
    let range = match (&filter.parent, &scope.key) {
        (Some(_), _) => "id > ?1 || '.' AND id < ?1 || '/' AND parent = ?1",
        _ if filter.schedule.is_some() => "schedule_id = ?8",
        (None, Some(_)) => "parent IS NULL AND key = ?2",
        (None, None) => "parent IS NULL",
    };
    db.prepare_cached(&format!(
        "SELECT * FROM runs WHERE {range} AND key = coalesce(?2, key) AND user = coalesce(?3, user)
         AND kind = coalesce(?4, kind) AND status = coalesce(?5, status) AND id < ?6
         AND (?8 IS NULL OR schedule_id = ?8)
         ORDER BY id DESC LIMIT ?7"
    ))?
    .query_map(
        params![
            Id(&filter.parent),
            scope.key,
            scope.user,
            filter.kind.map(Kind::as_str),
            filter.status.map(Status::as_str),
            filter.before.as_ref().map_or("~", RunId::as_str),
            filter.limit,
            filter.schedule,
        ],
        |row| view_with_warnings(db, row),
    )?
    .collect()
}

pub(super) fn view_with_warnings(db: &Tx, row: &Row<'_>) -> Result<RunView> {
    let run = view(row)?;
    // The condition on `body` must stay that of the index.
    let warnings = db
        .prepare_cached(
            r#"SELECT body ->> 'message' FROM events INDEXED BY warnings_by_run
               WHERE run = ? AND substr(body, 1, 18) = '{"type":"warning",'
               GROUP BY 1 ORDER BY min(seq) LIMIT 50"#,
        )?
        .query_map([Id(&run.id)], |row| row.get(0))?
        .collect::<Result<_>>()?;
    Ok(RunView { warnings, ..run })
}

pub(super) fn view(row: &Row<'_>) -> Result<RunView> {
    let kind = row.get::<_, Named<_>>("kind")?.0;
    Ok(RunView {
        id: columns::id(row, "id")?,
        kind,
        parent: columns::id(row, "parent")?,
        status: row.get::<_, Named<_>>("status")?.0,
        key: row.get("key")?,
        user: Some(row.get::<_, String>("user")?).filter(|user| !user.is_empty()),
        created_at: row.get::<_, Time>("created_at")?.0,
        ended_at: row.get::<_, Option<Time>>("ended_at")?.map(|time| time.0),
        expires_at: None,
        title: row.get("title")?,
        schedule_id: row.get("schedule_id")?,
        budget: row.get::<_, Json<_>>("budget")?.0,
        usage: columns::usage(row)?,
        error: columns::json(row, "error")?,
        warnings: Vec::new(),
        output: output(row, kind)?,
    })
}

fn output(row: &Row<'_>, kind: Kind) -> Result<Option<Output>> {
    let column = row.as_ref().column_index("output")?;
    row.get_ref(column)?
        .as_str_or_null()?
        .map(|json| Output::read(kind, &mut serde_json::Deserializer::from_str(json)))
        .transpose()
        .map_err(|error| {
            rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
        })
}
