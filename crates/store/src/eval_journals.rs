//! The `journal_trials` table, which holds the journals that `eval` kept in files before format 10.
//!
//! A journal has only hashes of its tasks, so an answer can join the table `answers` only when an
//! evaluation asks its task again.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use ghostswarm_protocol::{Owner, RunId, RunView, Usage};
use rusqlite::{OptionalExtension, params};
use serde_json::json;

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
    runs,
    runs::Scope,
};

/// The trials of the journal `?1` that the owner `?2` and `?3` may use. Those of a run that was
/// gone before the import have no owner, and are left to the administrator.
const OF_OWNER: &str = "journal = ?1 AND (key = ?2 AND user = ?3 OR key IS NULL AND ?2 = 'admin')";

/// All that a journal knows of one task under one strategy.
#[derive(Default)]
pub struct JournalTrial {
    /// The idempotency key of a job whose end the journal does not have.
    pub open: Option<String>,
    pub run: Option<RunId>,
    /// Whether the last job was scored. It may have been scored for giving no answer.
    pub is_scored: bool,
    pub answer: Option<String>,
    pub usage: Usage,
    pub seconds: f64,
    /// The usage of all the trial's jobs.
    pub spent: Usage,
}

pub fn import(
    db: &Tx,
    journal: &str,
    models: &BTreeMap<String, String>,
    name: &str,
    trial: &JournalTrial,
) -> Result<()> {
    let (mut spent, mut is_scored) = (trial.spent, trial.is_scored);
    let mut job = match &trial.run {
        Some(id) => runs::get(db, &Scope::default(), id)?,
        None => None,
    };
    if let Some(open) = trial.open.as_deref().map(|key| with_key(db, key)).transpose()?.flatten() {
        spent += open.usage;
        is_scored = open.ended_at.is_some()
            && open.error.is_none()
            && json!(open.output)["stop_reason"] != "budget";
        job = Some(open);
    }
    let owner = job.as_ref().map(|job| Owner::new(&job.key, job.user.as_deref()));
    db.prepare_cached(
        "INSERT OR IGNORE INTO journal_trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        journal,
        name,
        owner.as_ref().map(|owner| &*owner.key),
        owner.as_ref().map(Owner::user_or_empty),
        Id(job.as_ref().map(|job| &job.id)),
        is_scored,
        trial.answer.as_ref().filter(|_| job.is_none()),
        Json(trial.usage),
        trial.seconds,
        Json(spent),
        Json(models),
    ])
    .map(drop)
}

fn with_key(db: &Tx, key: &str) -> Result<Option<RunView>> {
    db.query_row("SELECT * FROM runs WHERE idempotency_key = ?", [key], runs::view).optional()
}

/// Returns what a journal's jobs have spent, and the model that each node served.
pub fn summary(db: &Tx, owner: &Owner, journal: &str) -> Result<(Usage, BTreeMap<String, String>)> {
    let mut select =
        db.prepare(&format!("SELECT spent, models FROM journal_trials WHERE {OF_OWNER}"))?;
    let mut rows = select.query(params![journal, owner.key, owner.user_or_empty()])?;
    let (mut spent, mut models) = (Usage::default(), BTreeMap::new());
    while let Some(row) = rows.next()? {
        spent += row.get::<_, Json<Usage>>(0)?.0;
        models = row.get::<_, Json<_>>(1)?.0;
    }
    Ok((spent, models))
}

/// Returns the job that has a trial's answer, once. If the trial's own job is gone, its answer is
/// moved to a new job with the id `spare`.
pub fn take(
    db: &Tx,
    owner: &Owner,
    journal: &str,
    trial: &str,
    spare: &RunId,
) -> Result<Option<RunId>> {
    let (user, this) = (owner.user_or_empty(), format!("{OF_OWNER} AND trial = ?4 AND scored"));
    let found = db
        .prepare_cached(&format!(
            "SELECT run, answer, usage, seconds FROM journal_trials WHERE {this}"
        ))?
        .query_row(params![journal, owner.key, user, trial], |row| {
            let run: Option<RunId> = columns::id(row, 0)?;
            let (answer, usage): (Option<String>, Json<Usage>) = (row.get(1)?, row.get(2)?);
            Ok((run, answer, usage, row.get::<_, f64>(3)?))
        })
        .optional()?;
    let Some((run, answer, Json(usage), seconds)) = found else { return Ok(None) };
    db.prepare_cached(&format!(
        "UPDATE journal_trials SET scored = FALSE, answer = NULL WHERE {this}"
    ))?
    .execute(params![journal, owner.key, user, trial])?;
    if run.is_some() {
        return Ok(run);
    }
    let answer = answer.unwrap_or_default();
    let output = json!({
        "strategy": "vote", "answer": answer, "text": answer, "votes": [], "agreement": 0,
        "samples_used": usage.calls, "failed_workers": 0, "stop_reason": "samples",
    });
    // The job must have ended before its evaluation began, like any other that is reused.
    let ended = Utc::now() - TimeDelta::hours(1);
    let began = ended - TimeDelta::milliseconds((seconds.clamp(0.0, 1e9) * 1000.0) as i64);
    db.prepare_cached(
        "INSERT INTO runs (id, parent, kind, version, key, user, status, resumable, created_at, ended_at,
                           place, budget, prompt_tokens, completion_tokens, calls, usd, estimated, output)
         VALUES (?, ?, 'swarm', 1, ?, ?, 'done', TRUE, ?, ?, 0, '{}', ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        Id(spare),
        Id(spare.parent()),
        owner.key,
        user,
        Time(began),
        Time(ended),
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.calls,
        usage.usd.0,
        usage.estimated,
        Json(output),
    ])?;
    Ok(Some(spare.clone()))
}

pub fn discard(db: &Tx, owner: &Owner, journal: &str) -> Result<()> {
    let sql = format!("DELETE FROM journal_trials WHERE {OF_OWNER}");
    db.execute(&sql, params![journal, owner.key, owner.user_or_empty()]).map(drop)
}

/// Deletes up to `limit` trials whose owner is unknown, and returns how many it deleted. Any user
/// who is forgotten may be that owner.
pub(crate) fn delete_unowned(db: &Tx, limit: usize) -> Result<usize> {
    db.prepare_cached(
        "DELETE FROM journal_trials WHERE rowid IN (SELECT rowid FROM journal_trials WHERE run IS NULL LIMIT ?)",
    )?
    .execute([limit])
}
