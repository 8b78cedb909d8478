//! The `approvals` table. A run is `waiting` while it, or one below it, has an open approval.

use ghostswarm_protocol::{Approval, ApprovalDecision, RunId};
use rusqlite::{OptionalExtension, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
    runs,
    runs::Scope,
};

/// Opens an approval, unless an earlier attempt did. Returns the answer if there is one already.
pub fn ask(db: &Tx, asked: &Approval) -> Result<Option<ApprovalDecision>> {
    let added = db
        .prepare_cached(
            "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING",
        )?
        .execute(params![
            asked.id,
            Id(&asked.run_id),
            asked.tool,
            Json(&asked.arguments),
            Time(asked.created_at)
        ])?;
    refresh_status(db, &asked.run_id)?;
    if added > 0 {
        runs::notify_webhook(db, &asked.run_id.root(), "run.waiting")?;
    }
    db.prepare_cached("SELECT answer FROM approvals WHERE id = ?")?
        .query_row([&asked.id], |row| columns::json(row, "answer"))
}

/// Records an answer, unless one exists. Returns the run and the answer that is in effect, or
/// `None` if the approval is not the caller's or its run has ended unanswered.
pub fn answer(
    db: &Tx,
    scope: &Scope,
    id: &str,
    decision: &ApprovalDecision,
) -> Result<Option<(RunId, ApprovalDecision)>> {
    let found = db
        .prepare_cached(
            "UPDATE approvals SET answer = coalesce(answer, ?3) WHERE id = ?1 AND EXISTS (
                 SELECT 1 FROM runs WHERE runs.id = run AND key = coalesce(?2, key)
                 AND (ended_at IS NULL OR answer IS NOT NULL)
             ) RETURNING run, answer",
        )?
        .query_row(params![id, scope.key, Json(decision)], |row| {
            <(Id<RunId>, Json<ApprovalDecision>)>::try_from(row)
        })
        .optional()?;
    found
        .map(|(Id(run), Json(stored))| refresh_status(db, &run).map(|()| (run, stored)))
        .transpose()
}

/// Drops the open approvals of a run that has ended.
pub fn withdraw(db: &Tx, run: &RunId) -> Result<()> {
    db.prepare_cached("DELETE FROM approvals WHERE run = ? AND answer IS NULL")?
        .execute([Id(run)])?;
    refresh_status(db, run)
}

/// Drops all of a run's approvals, answered or not, because the calls that they were for are gone.
pub(crate) fn discard(db: &Tx, run: &RunId) -> Result<()> {
    db.execute("DELETE FROM approvals WHERE run = ?", [Id(run)])?;
    refresh_status(db, run)
}

/// Lists the unanswered approvals of unfinished runs, oldest first.
pub fn open(db: &Tx, scope: &Scope, offset: u32, limit: u32) -> Result<Vec<Approval>> {
    db.prepare_cached(
        "SELECT approvals.*, nullif(user, '') AS user FROM approvals CROSS JOIN runs ON runs.id = run
         WHERE answer IS NULL AND ended_at IS NULL AND key = coalesce(?, key) AND user = coalesce(?, user)
         ORDER BY run, approvals.id LIMIT ? OFFSET ?",
    )?
    .query_map(params![scope.key, scope.user, limit, offset], |row| {
        Ok(Approval {
            id: row.get("id")?,
            run_id: columns::id(row, "run")?,
            user: row.get("user")?,
            tool: row.get("tool")?,
            arguments: row.get::<_, Json<_>>("arguments")?.0,
            created_at: row.get::<_, Time>("created_at")?.0,
        })
    })?
    .collect()
}

fn refresh_status(db: &Tx, run: &RunId) -> Result<()> {
    let mut update = db.prepare_cached(
        "UPDATE runs SET status = iif(
             error NOT NULL
             OR EXISTS (SELECT 1 FROM approvals WHERE run >= ?1 AND run < ?1 || '/' AND answer IS NULL),
             'waiting', 'running'
         ) WHERE id = ?1 AND ended_at IS NULL",
    )?;
    run.lineage().try_for_each(|run| update.execute([run]).map(drop))
}
