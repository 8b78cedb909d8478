//! Discards the record of a run that cannot be replayed, so that the run can start over.
//!
//! The run keeps its id, input, budget, usage, events and taint. A run's usage includes that of its
//! descendants, so what they spent stays charged when they are deleted.

use ghostswarm_protocol::{RunId, fresh_id, to_json};
use rusqlite::params;

use crate::{Result, Tx, approvals, columns::Id, erase, journal, journal::SavedRun};

/// No logic has this version, so a run that is given it starts over when it next resumes.
const OUTDATED: u32 = 0;

/// The change to the store that lets a [`SavedRun`] start over.
#[must_use = "this must be written before the new attempt records a step"]
pub struct StartOver {
    run: RunId,
    version: u32,
    start_over_id: String,
    keeps_children: bool,
}

impl StartOver {
    /// Clears `saved` for a new attempt under the logic `version`. Also returns whether that
    /// discarded any loaded child.
    ///
    /// With `keeps_children`, no child is discarded. Those that have ended keep their results, and
    /// each of the others starts over by itself when it resumes.
    pub fn of(saved: &mut SavedRun, version: u32, keeps_children: bool) -> (Self, bool) {
        let start_over_id = to_json(&fresh_id("restart"));
        saved.version = version;
        saved.steps.retain(|path, _| is_kept(path));
        saved.steps.insert(journal::RESTART.into(), Some(start_over_id.clone()));
        saved.event_paths.clear();
        let discarded = !keeps_children && !saved.children.is_empty();
        if keeps_children {
            saved.children.values_mut().for_each(|child| child.version = OUTDATED);
        } else {
            saved.children.clear();
        }
        (Self { run: saved.run.id.clone(), version, start_over_id, keeps_children }, discarded)
    }

    /// Discards the old record. The new version is stored in the same transaction, so after a crash
    /// the run either starts over from its old record or replays its new one.
    ///
    /// Remove the files of discarded descendants first, because only their rows lead to them.
    pub fn write(&self, db: &Tx) -> Result<()> {
        let run = &self.run;
        // While those files were removed, the run may have been deleted, or resumed a second time.
        let mut outdated = db.prepare("SELECT 1 FROM runs WHERE id = ? AND version != ?")?;
        if !outdated.exists(params![Id(run), self.version])? {
            return Ok(());
        }
        if self.keeps_children {
            db.execute(
                "UPDATE runs SET version = ?2
                 WHERE id > ?1 || '.' AND id < ?1 || '/' AND parent = ?1 AND ended_at IS NULL",
                params![Id(run), OUTDATED],
            )?;
        } else {
            delete_descendants(db, run)?;
            db.execute("UPDATE runs SET output = NULL WHERE id = ?", [Id(run)])?;
        }
        let paths: Vec<String> = db
            .prepare("SELECT path FROM steps WHERE run = ?")?
            .query_map([Id(run)], |row| row.get(0))?
            .collect::<Result<_>>()?;
        for path in paths.iter().filter(|path| !is_kept(path)) {
            db.prepare_cached("DELETE FROM steps WHERE run = ? AND path = ?")?
                .execute(params![Id(run), path])?;
        }
        journal::record_step(db, run, journal::RESTART, Some(&self.start_over_id))?;
        // An event's path would keep the new attempt from adding its own event at that path.
        db.execute("UPDATE events SET path = NULL WHERE run = ? AND path NOT NULL", [Id(run)])?;
        approvals::discard(db, run)?;
        db.execute("UPDATE runs SET version = ? WHERE id = ?", params![self.version, Id(run)])
            .map(drop)
    }
}

/// Whether a step is a fact about the run, and not a result of its logic.
fn is_kept(path: &str) -> bool {
    [journal::WORK, journal::TRACE, journal::SIDE_EFFECT].contains(&path)
        || path.starts_with("taint/")
}

/// Deletes all runs below `run`, which frees their ids for the new attempt's children.
fn delete_descendants(db: &Tx, run: &RunId) -> Result<()> {
    // The run's events may quote a memory that a descendant was shown. Forgetting that memory must
    // still find them.
    db.execute(
        "INSERT OR IGNORE INTO run_memories SELECT ?1, memory, made FROM run_memories
         WHERE run > ?1 || '.' AND run < ?1 || '/'",
        [Id(run)],
    )?;
    erase::descendants(db, run)?.iter().try_for_each(|id| erase::delete_run(db, id).map(drop))
}
