//! Finds and deletes expired data. The searches scan tables, so they run on readers. Each deletion
//! is small enough for the writer.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunId};
use rusqlite::params;

use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
    erase,
};

pub const ROWS_PER_COMMIT: usize = 200;
const BATCH_ROWS_PER_COMMIT: usize = 2000;
/// The most rows that one search returns.
const ROWS_PER_SCAN: usize = 250_000;

/// Returns the next runs to delete, starting at the root `from`. A root comes after all its
/// descendants, so the rest of a tree is found again after a crash.
pub fn expired_runs(db: &Tx, from: &str, before: DateTime<Utc>) -> Result<Vec<(Owner, RunId)>> {
    let mut roots = db.prepare_cached(
        r#"SELECT id FROM runs WHERE id >= ?1 AND id < ?2 AND parent IS NULL AND ended_at < ?3
           AND id NOT IN (SELECT last_run FROM schedules WHERE last_run NOT NULL)
           AND id NOT IN (SELECT run FROM projects WHERE run NOT NULL)
           AND NOT EXISTS (SELECT 1 FROM deliveries WHERE run = runs.id AND due_at NOT NULL)
           AND NOT EXISTS (SELECT 1 FROM sleeps JOIN sleep_changes USING (run)
                           WHERE run = runs.id AND undone_at IS NULL AND undo != '"nothing"')
           ORDER BY id"#,
    )?;
    let mut tree = db.prepare_cached(
        "SELECT id, key, user FROM runs WHERE id >= ?1 AND id < ?1 || '/' ORDER BY id DESC LIMIT ?2",
    )?;
    let (mut roots, mut expired) =
        (roots.query(params![from, Id(RunId::first_at(before)), Time(before)])?, Vec::new());
    while expired.len() < ROWS_PER_COMMIT
        && let Some(root) = roots.next()?
    {
        let wanted = params![root.get::<_, Id<RunId>>(0)?, ROWS_PER_COMMIT - expired.len()];
        for run in
            tree.query_map(wanted, |row| Ok((columns::owner(row)?, columns::id(row, "id")?)))?
        {
            expired.push(run?);
        }
    }
    Ok(expired)
}

/// Deletes these runs, and returns how many roots it deleted. A batch with many rows takes several
/// calls.
pub fn delete_runs(db: &Tx, runs: &[(Owner, RunId)]) -> Result<u64> {
    let (mut room, mut roots) = (BATCH_ROWS_PER_COMMIT, 0);
    for (_, id) in runs {
        room -= erase::delete_batch_rows(db, id, room)?;
        if room == 0 {
            break;
        }
        roots += u64::from(erase::delete_run(db, id)? && id.is_root());
    }
    Ok(roots)
}

/// A table whose old rows can be deleted because nothing depends on them, with the condition for
/// that.
#[derive(Clone, Copy)]
pub struct ExpiringTable {
    table: &'static str,
    expired: &'static str,
}

impl ExpiringTable {
    pub const ALL: [Self; 5] = [
        Self { table: "summaries", expired: "time < ?1 AND run IS NULL" },
        Self { table: "call_extras", expired: "time < ?1 AND run IS NULL" },
        Self {
            table: "slack_messages",
            expired: "time < ?1 AND body IS NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run)",
        },
        Self { table: "slack_posts", expired: "time < ?1" },
        Self { table: "erased_sleeps", expired: "day < date(?1 / 1000, 'unixepoch')" },
    ];

    pub fn find(self, db: &Tx, before: DateTime<Utc>) -> Result<Vec<i64>> {
        let Self { table, expired } = self;
        db.prepare(&format!("SELECT rowid FROM {table} WHERE {expired} LIMIT {ROWS_PER_SCAN}"))?
            .query_map([Time(before)], |row| row.get(0))?
            .collect()
    }

    pub fn delete(self, db: &Tx, rows: &[i64], before: DateTime<Utc>) -> Result<()> {
        let Self { table, expired } = self;
        let mut delete =
            db.prepare(&format!("DELETE FROM {table} WHERE rowid = ?2 AND {expired}"))?;
        rows.iter().try_for_each(|row| delete.execute(params![Time(before), row]).map(drop))
    }
}
