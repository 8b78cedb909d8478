//! The `steps` and `events` tables, and reading an unfinished run back from them.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Event, Kind, Owner, RecalledMemory, RecordedEvent, RunId, RunView, TraceParent,
};
use rusqlite::{Row, params};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Named, Time},
    memory::{links, links::Link},
    runs,
    runs::{RunHeader, Scope},
};

/// The step of a root run that holds its `Work`.
pub const WORK: &str = "work";
/// The step that holds a run's `TraceParent`, if its request had one.
pub const TRACE: &str = "trace";
/// The step that marks a run in which, or below which, a side effect has begun.
pub const SIDE_EFFECT: &str = "side_effect";
/// The step that holds a unique id for the latest time that the run started its work again.
pub const RESTART: &str = "restart";

/// All that a replay of one run needs.
#[derive(Debug)]
pub struct SavedRun {
    pub run: RunView,
    pub version: u32,
    pub attempt: u32,
    /// The run's position among its siblings, in the order in which they ended.
    pub end_order: u32,
    pub last_seq: u64,
    /// The steps' results as JSON, by path. A path names a step within its run, as `turn/0` does.
    pub steps: HashMap<String, Option<String>>,
    pub event_paths: HashSet<String>,
    pub children: HashMap<RunId, SavedRun>,
}

/// A root run that has not ended.
#[derive(Debug)]
pub struct Unfinished {
    pub id: RunId,
    pub kind: Kind,
    pub resumable: bool,
    pub holder: Option<String>,
    pub idempotency_key: Option<String>,
}

pub fn record_step(db: &Tx, run: &RunId, path: &str, result: Option<&str>) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO steps VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET result = excluded.result",
    )?
    .execute(params![Id(run), path, result])
    .map(drop)
}

/// Records that the side effect at `path` is about to begin. Its result will replace the intent,
/// and then look like any other step, so the run and its ancestors also get a lasting mark.
pub fn record_intent(db: &Tx, run: &RunId, path: &str) -> Result<()> {
    record_step(db, run, path, None)?;
    let mut mark = db.prepare_cached("INSERT OR IGNORE INTO steps VALUES (?, ?, 'true')")?;
    run.lineage().try_for_each(|run| mark.execute([run, SIDE_EFFECT]).map(drop))
}

pub fn record_event(
    db: &Tx,
    run: &RunId,
    seq: u64,
    time: DateTime<Utc>,
    path: Option<&str>,
    event: &Event,
) -> Result<()> {
    db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?.execute(params![
        Id(run),
        seq,
        Time(time),
        path,
        Json(event)
    ])?;
    let Event::Recalled { memories, .. } = event else {
        return Ok(());
    };
    memories.iter().try_for_each(|memory| links::add(db, run, memory.id, Link::Shown))
}

/// The memories that recall added to a run's prompt.
pub fn recalled(db: &Tx, run: &RunId) -> Result<Vec<RecalledMemory>> {
    let mut select = db.prepare_cached(
        "SELECT body -> 'memories' FROM events WHERE run = ? AND body ->> 'type' = 'recalled'",
    )?;
    let lists = select.query_map([Id(run)], |row| Ok(row.get::<_, Json<Vec<_>>>(0)?.0))?;
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

/// Returns up to `limit` events after `after`, and whether the run has no more to come.
pub fn events(
    db: &Tx,
    scope: &Scope,
    id: &RunId,
    after: u64,
    limit: u32,
) -> Result<(Vec<RecordedEvent>, bool)> {
    let Some(run) = runs::get(db, scope, id)? else {
        return Ok((Vec::new(), true));
    };
    let mut page = db
        .prepare_cached(
            "SELECT seq, time, body FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?",
        )?
        .query_map(params![Id(id), after, limit], |row| {
            Ok(RecordedEvent {
                seq: row.get(0)?,
                time: row.get::<_, Time>(1)?.0,
                event: row.get::<_, Json<_>>(2)?.0,
            })
        })?
        .collect::<Result<Vec<_>>>()?;
    let Some(time) = run.ended_at.filter(|_| page.len() < limit as usize) else {
        return Ok((page, false));
    };
    let seq = last_seq(db, id)? + 1;
    if seq > after {
        page.push(RecordedEvent { seq, time, event: Event::Finished { run: Box::new(run) } });
    }
    Ok((page, true))
}

/// Lists the root runs that have not ended, oldest first.
pub fn unfinished(db: &Tx) -> Result<Vec<Unfinished>> {
    db.prepare("SELECT id, resumable, holder, idempotency_key, kind FROM runs WHERE ended_at IS NULL AND parent IS NULL ORDER BY id")?
        .query_map([], |row| Ok(Unfinished { id: columns::id(row, 0)?, resumable: row.get(1)?, holder: row.get(2)?, idempotency_key: row.get(3)?, kind: row.get::<_, Named<_>>(4)?.0 }))?
        .collect()
}

/// Loads what a replay of the run needs. A run that may have very many children passes `false` for
/// `load_children`, and loads those that it needs itself.
pub fn load(db: &Tx, id: &RunId, load_children: bool) -> Result<SavedRun> {
    let mut saved =
        db.prepare_cached("SELECT * FROM runs WHERE id = ?")?.query_row([Id(id)], saved)?;
    fill(db, &mut saved, load_children)?;
    Ok(saved)
}

fn saved(row: &Row<'_>) -> Result<SavedRun> {
    Ok(SavedRun {
        run: runs::view(row)?,
        version: row.get("version")?,
        attempt: row.get("attempt")?,
        end_order: row.get::<_, Option<u32>>("place")?.unwrap_or_default(),
        last_seq: 0,
        steps: HashMap::new(),
        event_paths: HashSet::new(),
        children: HashMap::new(),
    })
}

/// Loads a run's steps, events and children. A finished run needs none, since it is replayed from
/// its result.
fn fill(db: &Tx, run: &mut SavedRun, load_children: bool) -> Result<()> {
    if run.run.ended_at.is_some() {
        return Ok(());
    }
    let id = &run.run.id;
    run.last_seq = last_seq(db, id)?;
    run.steps = db
        .prepare_cached("SELECT path, result FROM steps WHERE run = ?")?
        .query_map([Id(id)], |row| row.try_into())?
        .collect::<Result<_>>()?;
    run.event_paths = db
        .prepare_cached("SELECT path FROM events WHERE run = ? AND path IS NOT NULL")?
        .query_map([Id(id)], |row| row.get(0))?
        .collect::<Result<_>>()?;
    if !load_children {
        return Ok(());
    }
    run.children = db
        .prepare_cached(
            "SELECT * FROM runs WHERE id > ?1 || '.' AND id < ?1 || '/' AND parent = ?1",
        )?
        .query_map([Id(id)], |row| Ok((columns::id(row, "id")?, saved(row)?)))?
        .collect::<Result<_>>()?;
    run.children.values_mut().try_for_each(|child| fill(db, child, true))
}

fn last_seq(db: &Tx, run: &RunId) -> Result<u64> {
    db.prepare_cached("SELECT coalesce(max(seq), 0) FROM events WHERE run = ?")?
        .query_row([Id(run)], |row| row.get(0))
}

impl SavedRun {
    pub fn header(&self) -> RunHeader {
        let run = &self.run;
        RunHeader {
            id: run.id.clone(),
            kind: run.kind,
            version: self.version,
            owner: Owner::new(&run.key, run.user.as_deref()),
            resumable: true,
            created_at: run.created_at,
            budget: run.budget,
            title: run.title.clone(),
        }
    }

    pub fn start_over_id(&self) -> Option<String> {
        serde_json::from_str(self.steps.get(RESTART)?.as_ref()?).ok()
    }

    pub fn trace(&self) -> Option<TraceParent> {
        serde_json::from_str(self.steps.get(TRACE)?.as_ref()?).ok()
    }
}
