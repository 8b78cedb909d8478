//! Deletes runs and owners from the database, in commits small enough for a full disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ghostswarm_protocol::{Owner, RunId, lock};
use rusqlite::params;

use crate::{
    Result, Store, StoreError, Tx, columns, columns::Id, eval_journals, message_tree, spend,
};

/// The tables other than `runs` whose rows name their owner. Each has an index that starts with the
/// owner.
const OWNED_TABLES: [&str; 6] =
    ["slack_messages", "schedules", "projects", "cascades", "messages", "forgotten_messages"];
/// Rows that save a model call or restore a tool call, and belong to the run that stored them.
const CACHES: [&str; 2] = ["summaries", "call_extras"];
/// Rows differ widely in cost, so the size of each later commit is adapted to how long the last one
/// took.
const ROWS_IN_FIRST_COMMIT: usize = 8;
const MAX_ROWS_PER_COMMIT: usize = 256;
const MAX_STEP_TIME: Duration = Duration::from_millis(50);

impl Store {
    /// Returns an owner's unfinished root runs, each with whether it is resumable.
    pub async fn unfinished_runs(&self, owner: &Owner) -> Result<Vec<(RunId, bool)>, StoreError> {
        let owner = owner.clone();
        self.read(move |db| {
            db.prepare("SELECT id, resumable FROM runs INDEXED BY runs_unfinished WHERE ended_at IS NULL AND parent IS NULL AND key = ? AND user = ?")?
                .query_map(params![owner.key, owner.user_or_empty()], |row| Ok((columns::id(row, 0)?, row.get(1)?)))?
                .collect()
        })
        .await
    }

    /// Calls `step` in one commit after another, with the number of rows deleted so far and the
    /// limit for this commit, until it deletes fewer than the limit. If a commit is too large for
    /// the disk, the limit is halved.
    pub async fn delete_in_steps(
        &self,
        step: impl Fn(&Tx, usize, usize) -> Result<usize> + Send + Sync + 'static,
    ) -> Result<(), StoreError> {
        let (step, mut done, mut limit) = (Arc::new(step), 0, ROWS_IN_FIRST_COMMIT);
        loop {
            let step = step.clone();
            let timed = move |db: &Tx| {
                let began = Instant::now();
                step(db, done, limit).map(|rows| (rows, began.elapsed()))
            };
            match self.delete(timed).await {
                Ok((rows, _)) if rows < limit => return Ok(()),
                Ok((rows, took)) => {
                    done += rows;
                    limit = if took > MAX_STEP_TIME { limit / 2 } else { limit * 2 };
                    limit = limit.clamp(1, MAX_ROWS_PER_COMMIT);
                }
                Err(StoreError::Full(_)) if limit > 1 => limit /= 2,
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn delete_each<T: Send + Sync + 'static>(
        &self,
        items: Vec<T>,
        delete: impl Fn(&Tx, &T) -> Result<()> + Send + Sync + 'static,
    ) -> Result<(), StoreError> {
        if items.is_empty() {
            return Ok(());
        }
        self.delete_in_steps(move |db, done, limit| {
            let some = &items[done..items.len().min(done + limit)];
            some.iter().try_for_each(|item| delete(db, item)).map(|()| some.len())
        })
        .await
    }

    /// Deletes a root run with its children, and the copies of its task and result that sleeps and
    /// schedules keep. What it spent stays in the totals.
    pub async fn erase_run(&self, owner: &Owner, root: &RunId) -> Result<(), StoreError> {
        let (owner, root) = (owner.clone(), root.clone());
        self.delete_in_steps(move |db, done, limit| {
            if done == 0 {
                caches_of_run(db, &root)?;
                db.prepare_cached(
                    "DELETE FROM exams WHERE owner = (SELECT number FROM owners WHERE key = ? AND user = ?)
                     AND instr((SELECT result FROM steps WHERE run = ? AND path = 'work'), body -> 'task')",
                )?
                .execute(params![owner.key, owner.user_or_empty(), Id(&root)])?;
                db.prepare_cached("UPDATE schedules SET last_result = NULL WHERE last_run = ?")?
                    .execute([Id(&root)])?;
            }
            delete_some_of_tree(db, &root, limit)
        })
        .await
    }

    /// Deletes an owner's runs, conversations, projects and schedules. What they spent stays with
    /// their key, under no user.
    pub async fn erase_owner(&self, owner: &Owner) -> Result<(), StoreError> {
        lock(&self.0.unstored_extras).remove_owner(owner);
        for table in OWNED_TABLES {
            let owner = owner.clone();
            let sql = format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE key = ? AND user = ? LIMIT ?)"
            );
            self.delete_in_steps(move |db, _, limit| {
                db.prepare_cached(&sql)?.execute(params![owner.key, owner.user_or_empty(), limit])
            })
            .await?;
        }
        self.delete_in_steps(|db, _, limit| eval_journals::delete_unowned(db, limit)).await?;
        let root_owner = owner.clone();
        self.delete_in_steps(move |db, _, limit| {
            let roots: Vec<RunId> = db
                .prepare_cached(
                    "SELECT id FROM runs WHERE key = ? AND user = ? AND parent IS NULL LIMIT ?",
                )?
                .query_map(params![root_owner.key, root_owner.user_or_empty(), limit], |row| {
                    columns::id(row, 0)
                })?
                .collect::<Result<_>>()?;
            roots
                .iter()
                .try_fold(0, |rows, root| Ok(rows + delete_some_of_tree(db, root, limit - rows)?))
        })
        .await?;
        let owner = owner.clone();
        self.delete(move |db| {
            unlinked_caches(db, &owner)?;
            spend::make_anonymous(db, &owner)
        })
        .await
    }
}

/// Returns the ids of a run and all its descendants.
pub fn tree(db: &Tx, root: &RunId) -> Result<Vec<RunId>> {
    db.prepare_cached("SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || '/'")?
        .query_map([Id(root)], |row| columns::id(row, 0))?
        .collect()
}

/// Returns the ids of all runs below `run`, at any depth.
pub fn descendants(db: &Tx, run: &RunId) -> Result<Vec<RunId>> {
    db.prepare_cached("SELECT id FROM runs WHERE id > ?1 || '.' AND id < ?1 || '/'")?
        .query_map([Id(run)], |row| columns::id(row, 0))?
        .collect()
}

/// Deletes one run with its steps, events, approvals and deliveries, and the messages that no other
/// conversation has. Returns false if there was no such run.
pub fn delete_run(db: &Tx, run: &RunId) -> Result<bool> {
    let head = message_tree::head(db, run)?;
    let found = db.prepare_cached("DELETE FROM runs WHERE id = ?")?.execute([Id(run)])? > 0;
    message_tree::remove_unused(db, head).map(|()| found)
}

/// Deletes up to `limit` of a batch's rows, and returns how many it deleted.
pub fn delete_batch_rows(db: &Tx, batch: &RunId, limit: usize) -> Result<usize> {
    db.prepare_cached(
        "DELETE FROM batch_rows WHERE rowid IN (SELECT rowid FROM batch_rows WHERE batch = ? LIMIT ?)",
    )?
    .execute(params![Id(batch), limit])
}

/// Deletes up to `limit` rows of a run's tree. The root goes last, so that the rest is found again
/// after a crash.
fn delete_some_of_tree(db: &Tx, root: &RunId, limit: usize) -> Result<usize> {
    let rows = delete_batch_rows(db, root, limit)?;
    let runs: Vec<RunId> = db
        .prepare_cached(
            "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || '/' ORDER BY id DESC LIMIT ?2",
        )?
        .query_map(params![Id(root), limit - rows], |row| columns::id(row, 0))?
        .collect::<Result<_>>()?;
    runs.iter().try_for_each(|run| delete_run(db, run).map(drop))?;
    Ok(rows + runs.len())
}

/// Deletes the optional data that a run left for later runs and sleeps to use. Returns the number
/// of deleted rows.
pub fn caches_of_run(db: &Tx, run: &RunId) -> Result<usize> {
    let mut rows = 0;
    for table in CACHES {
        rows += db
            .prepare_cached(&format!("DELETE FROM {table} WHERE run >= ?1 AND run < ?1 || '/'"))?
            .execute([Id(run)])?;
    }
    let owner = "(SELECT number FROM owners JOIN runs USING (key, user) WHERE runs.id = ?1)";
    for (table, of_run) in [("setbacks", "run = ?1"), ("procedures", "instr(sources, ?1)")] {
        rows += db
            .prepare_cached(&format!("DELETE FROM {table} WHERE owner = {owner} AND {of_run}"))?
            .execute([Id(run)])?;
    }
    Ok(rows)
}

/// Deletes an owner's cached rows from before format 10, which do not record their run. Returns the
/// number of deleted rows.
pub fn unlinked_caches(db: &Tx, owner: &Owner) -> Result<usize> {
    let delete = |table: &&str| {
        db.prepare_cached(&format!(
            "DELETE FROM {table} INDEXED BY {table}_by_run WHERE run IS NULL AND key = ? AND user = ?"
        ))?
        .execute(params![owner.key, owner.user_or_empty()])
    };
    CACHES.iter().map(delete).sum()
}
