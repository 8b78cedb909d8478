//! Erasing what is stored of an owner outside memory.

use std::{sync::atomic::Ordering, thread, time::Duration};

use rusqlite::{Connection, params};

use super::{Store, StoreError, schema};
use crate::protocol::{Owner, RunId};

/// Steps, events, approvals, reservations and deliveries go with their runs, and tasks with
/// their projects.
const TABLES: [&str; 7] =
    ["slack_messages", "schedules", "projects", "runs", "messages", "summaries", "call_extras"];
const ROWS_A_COMMIT: usize = 500;
const SCRUB_TRIES: u32 = 100;
const SCRUB_PAUSE: Duration = Duration::from_millis(250);

impl Store {
    /// The root runs of an owner that have not ended.
    pub async fn unfinished_runs(&self, owner: &Owner) -> Result<Vec<RunId>, StoreError> {
        let owner = owner.clone();
        self.read(move |db| {
            db.prepare("SELECT id FROM runs INDEXED BY runs_unfinished WHERE ended_at IS NULL AND parent IS NULL AND key = ? AND user = ?")?
                .query_map(params![owner.key, owner.user_or_empty()], |row| row.get(0))?
                .collect()
        })
        .await
    }

    /// Deletes an owner's runs, conversations, projects and schedules. What they spent stays with their key, under no user.
    pub async fn erase(&self, owner: &Owner) -> Result<(), StoreError> {
        for table in TABLES {
            // The search is a scan, so it is kept off the writer.
            let whose = owner.clone();
            let rows: Vec<i64> = self
                .read(move |db| {
                    db.prepare(&format!("SELECT rowid FROM {table} WHERE key = ? AND user = ?"))?
                        .query_map(params![whose.key, whose.user_or_empty()], |row| row.get(0))?
                        .collect()
                })
                .await?;
            for rows in rows.chunks(ROWS_A_COMMIT) {
                let (rows, owner) = (rows.to_vec(), owner.clone());
                self.write(move |db| {
                    let mut delete = db.prepare(&format!(
                        "DELETE FROM {table} WHERE rowid = ? AND key = ? AND user = ?"
                    ))?;
                    rows.iter().try_for_each(|row| {
                        delete.execute(params![row, owner.key, owner.user_or_empty()]).map(drop)
                    })
                })
                .await?;
                self.note_erasure();
            }
        }
        let owner = owner.clone();
        self.write(move |db| make_usage_anonymous(db, &owner)).await
    }

    pub fn note_erasure(&self) {
        self.0.erased.store(true, Ordering::SeqCst);
    }

    /// Clears the files of what has been erased. To `rewrite` holds up all writes meanwhile, so it
    /// is skipped if nothing was erased since the last time.
    pub async fn scrub(&self, rewrite: bool) -> Result<(), StoreError> {
        self.writable()?;
        let store = self.clone();
        let scrub = move || {
            store.0.writer.alone(|db| {
                if rewrite && store.0.erased.swap(false, Ordering::SeqCst) {
                    schema::rewrite(db).inspect_err(|_| store.note_erasure())?;
                }
                Ok::<_, StoreError>(())
            })?;
            for _ in 0..SCRUB_TRIES {
                if store.0.writer.alone(schema::empty_log)? {
                    return Ok(());
                }
                thread::sleep(SCRUB_PAUSE);
            }
            Err(StoreError::Failed("another process keeps its log from being emptied".into()))
        };
        tokio::task::spawn_blocking(scrub)
            .await
            .map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

fn make_usage_anonymous(db: &Connection, owner: &Owner) -> rusqlite::Result<()> {
    let Some(user) = &owner.user else { return Ok(()) };
    db.execute(
        "INSERT INTO usage SELECT key, day, '', model, prompt_tokens, completion_tokens, calls, usd, estimated
         FROM usage WHERE key = ? AND user = ?
         ON CONFLICT DO UPDATE SET prompt_tokens = prompt_tokens + excluded.prompt_tokens,
             completion_tokens = completion_tokens + excluded.completion_tokens, calls = calls + excluded.calls,
             usd = usd + excluded.usd, estimated = max(estimated, excluded.estimated)",
        params![owner.key, user],
    )?;
    db.execute("DELETE FROM usage WHERE key = ? AND user = ?", params![owner.key, user]).map(drop)
}
