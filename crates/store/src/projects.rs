//! The `projects`, `tasks` and `project_events` tables.

use chrono::Utc;
use ghostswarm_protocol::{
    Owner, Project, ProjectChange, ProjectEvent, RunId, Task, TaskCounts, TaskStatus,
};
use rusqlite::{OptionalExtension, Row, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Named, Time},
    runs::Scope,
};

/// Selects projects with `live_run`, which is null once the last advance has ended.
const SELECT: &str = "SELECT *, (SELECT id FROM runs WHERE id = projects.run AND ended_at IS NULL) AS live_run, \
    (SELECT status = 'waiting' FROM runs WHERE id = projects.run) AS waiting FROM projects";

/// A project without its task counts, which take time in proportion to the number of tasks.
pub struct Head {
    pub project: Project,
    pub revision: u64,
    pub retired_number: u32,
}

pub fn insert(db: &Tx, owner: &Owner, id: &str, name: &str) -> Result<()> {
    db.prepare_cached("INSERT INTO projects (id, key, user, name, created_at, updated_at) VALUES (?, ?, ?, ?, ?5, ?5)")?
        .execute(params![id, owner.key, owner.user_or_empty(), name, Time(Utc::now())])
        .map(drop)
}

/// Applies a change. An owner has at most one active project, and an archived project is never
/// active.
pub fn update(db: &Tx, owner: &Owner, id: &str, change: &ProjectChange) -> Result<()> {
    let ProjectChange { name, goal, notes, archived, active } = change;
    if *active == Some(true) {
        db.prepare_cached("UPDATE projects SET active = 0 WHERE key = ? AND user = ? AND active")?
            .execute(params![owner.key, owner.user_or_empty()])?;
    }
    db.prepare_cached(
        "UPDATE projects SET name = coalesce(?2, name), goal = coalesce(?3, goal), notes = coalesce(?4, notes),
             archived = coalesce(?5, archived), active = coalesce(?6, active) AND NOT coalesce(?5, archived), updated_at = ?7
         WHERE id = ?1",
    )?
    .execute(params![id, name, goal, notes, archived, active, Time(Utc::now())])
    .map(drop)
}

pub fn delete(db: &Tx, id: &str) -> Result<()> {
    db.prepare_cached("DELETE FROM projects WHERE id = ?")?.execute([id]).map(drop)
}

pub fn owner_of(db: &Tx, id: &str) -> Result<Option<Owner>> {
    db.prepare_cached("SELECT key, user FROM projects WHERE id = ?")?
        .query_row([id], columns::owner)
        .optional()
}

pub fn owners_with_an_active_one(db: &Tx) -> Result<Vec<Owner>> {
    db.prepare("SELECT key, user FROM projects WHERE active")?
        .query_map([], columns::owner)?
        .collect()
}

/// Returns the id and name of each of an owner's projects, the most recently changed first.
pub fn names(db: &Tx, owner: &Owner) -> Result<Vec<(String, String)>> {
    db.prepare_cached("SELECT id, name FROM projects WHERE key = ? AND user = ? ORDER BY updated_at DESC, id DESC")?
        .query_map(params![owner.key, owner.user_or_empty()], |row| row.try_into())?
        .collect()
}

/// Returns the project with this id, or without an id the owner's active project.
pub fn head(db: &Tx, owner: &Owner, id: Option<&str>) -> Result<Option<Head>> {
    let which = if id.is_some() { "id = ?3" } else { "active AND ?3 IS NULL" };
    db.prepare_cached(&format!("{SELECT} WHERE key = ?1 AND user = ?2 AND {which}"))?
        .query_row(params![owner.key, owner.user_or_empty(), id], |row| {
            let (revision, retired_number) = (row.get("revision")?, row.get("retired_number")?);
            Ok(Head { project: project(row)?, revision, retired_number })
        })
        .optional()
}

pub fn get(db: &Tx, owner: &Owner, id: &str) -> Result<Option<Project>> {
    head(db, owner, Some(id))?.map(|head| with_counts(db, head.project)).transpose()
}

/// Lists projects, newest first.
pub fn list(
    db: &Tx,
    scope: &Scope,
    archived: Option<bool>,
    before: Option<&str>,
    limit: u32,
) -> Result<Vec<Project>> {
    db.prepare_cached(&format!(
        "{SELECT} WHERE key = ?1 AND user = coalesce(?2, user) AND archived = coalesce(?3, archived) AND id < ?4 ORDER BY id DESC LIMIT ?5"
    ))?
    .query_map(params![scope.key, scope.user, archived, before.unwrap_or("~"), limit], project)?
    .map(|project| with_counts(db, project?))
    .collect()
}

/// Increments the project's revision. Fails if the project has changed since `revision`.
pub fn advance_revision(db: &Tx, id: &str, revision: u64, run: Option<&RunId>) -> Result<()> {
    db.prepare_cached("UPDATE projects SET revision = revision + 1, run = coalesce(?, run), updated_at = ? WHERE id = ? AND revision = ?")?
        .execute(params![Id(run), Time(Utc::now()), id, revision])
        .and_then(columns::exactly_one)
}

pub fn tasks(db: &Tx, id: &str) -> Result<Vec<Task>> {
    db.prepare_cached("SELECT body FROM tasks WHERE project = ? ORDER BY number")?
        .query_map([id], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
        .collect()
}

pub fn save_task(db: &Tx, id: &str, task: &Task) -> Result<()> {
    db.prepare_cached("INSERT INTO tasks VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET status = excluded.status, body = excluded.body")?
        .execute(params![id, task.number, task.status.as_str(), Json(task)])
        .map(drop)
}

pub fn remove_task(db: &Tx, id: &str, number: u32) -> Result<()> {
    db.prepare_cached("UPDATE projects SET retired_number = max(retired_number, ?) WHERE id = ?")?
        .execute(params![number, id])?;
    db.prepare_cached("DELETE FROM tasks WHERE project = ? AND number = ?")?
        .execute(params![id, number])
        .map(drop)
}

pub fn record(db: &Tx, id: &str, kind: &str, task: Option<&str>, message: &str) -> Result<()> {
    db.prepare_cached("INSERT INTO project_events VALUES (?1, (SELECT coalesce(max(seq), 0) + 1 FROM project_events WHERE project = ?1), ?, ?, ?, ?)")?
        .execute(params![id, Time(Utc::now()), kind, task, message])
        .map(drop)
}

/// Lists the events after `after`, or without it the latest events, oldest first.
pub fn events(db: &Tx, id: &str, after: Option<u32>, limit: u32) -> Result<Vec<ProjectEvent>> {
    db.prepare_cached(
        "SELECT seq, time, type, task, message FROM project_events WHERE project = ?1
         AND seq > coalesce(?2, (SELECT max(seq) FROM project_events WHERE project = ?1) - ?3) ORDER BY seq LIMIT ?3",
    )?
    .query_map(params![id, after, limit], |row| {
        Ok(ProjectEvent { seq: row.get(0)?, time: row.get::<_, Time>(1)?.0, r#type: row.get(2)?, task: row.get(3)?, message: row.get(4)? })
    })?
    .collect()
}

fn project(row: &Row<'_>) -> Result<Project> {
    Ok(Project {
        id: row.get("id")?,
        user: columns::owner(row)?.user.as_deref().map(Into::into),
        name: row.get("name")?,
        goal: row.get("goal")?,
        notes: row.get("notes")?,
        archived: row.get("archived")?,
        active: row.get("active")?,
        created_at: row.get::<_, Time>("created_at")?.0,
        updated_at: row.get::<_, Time>("updated_at")?.0,
        counts: TaskCounts::default(),
        run_id: columns::id(row, "live_run")?,
        waiting: row.get::<_, Option<bool>>("waiting")?.unwrap_or_default(),
    })
}

fn with_counts(db: &Tx, mut project: Project) -> Result<Project> {
    let mut query =
        db.prepare_cached("SELECT status, count(*) FROM tasks WHERE project = ? GROUP BY status")?;
    for row in query.query_map([&project.id], |row| row.try_into())? {
        let (Named(status), tasks) = row?;
        // A task that a cancelled advance left running becomes pending when the project is next
        // opened, so count it as pending.
        let is_orphan = status == TaskStatus::Running && project.run_id.is_none();
        project.counts.add(if is_orphan { TaskStatus::Pending } else { status }, tasks);
    }
    Ok(project)
}
