//! Chooses the consolidation step that is due for an owner, and runs it.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, consolidation_state, dreams},
};

use super::{decay, scan, summaries, transaction::SleepTx};
use crate::{Memory, tier::Evict};

impl Memory {
    /// Lists the owners for whom `dream_once` has work.
    pub async fn owners_due_to_dream(&self, now: DateTime<Utc>) -> Result<Vec<Owner>, RunError> {
        if !self.settings().enabled {
            return Ok(Vec::new());
        }
        Ok(self.context.store.read_committed(move |db| dreams::owners_due(db, now)).await?)
    }

    /// Does one step of consolidation, with at most one model call and one commit. Returns false if
    /// no step was due.
    pub async fn dream_once(&self, run: &Run, now: DateTime<Utc>) -> Result<bool, RunError> {
        let (owner, settings, store) = (run.owner().clone(), self.settings(), &self.context.store);
        if !settings.enabled {
            return Ok(false);
        }
        let find = move |db: &Tx| match OwnerIdRange::find(db, &owner)? {
            Some(id_range) if dreams::is_due(db, id_range, now)? => {
                next_step(db, id_range, now).map(|step| Some((id_range, step)))
            }
            _ => Ok(None),
        };
        let Some((id_range, step)) = store.read(find).await? else {
            return Ok(false);
        };
        let (sleep, review) = (run.id().clone(), settings.review_skills);
        let draft = match step {
            Some(Step::Summarise) => {
                Some(summaries::draft(&self.context, run, id_range, now).await?)
            }
            _ => None,
        };
        let commit = move |db: &Tx| {
            let tx = SleepTx { db, id_range, sleep: &sleep, now };
            match (step, &draft) {
                (Some(Step::Scan), _) => scan::scan_new(&tx, review)?,
                (Some(Step::Decay), _) => decay::record_decay(&tx)?,
                (_, Some(draft)) => draft.commit(&tx)?,
                _ => {}
            }
            dreams::set_due(
                db,
                id_range,
                schedule(db, id_range)?.into_iter().filter_map(|(_, due)| due).min(),
            )
        };
        store.write(commit).await?;
        self.context.wake_indexer();
        Ok(step.is_some())
    }

    /// Updates the caches after a sleep's changes, or their undoing, have been committed.
    pub fn refresh(&self, id_range: OwnerIdRange) {
        self.context.wake_indexer();
        // The caches load new memories by themselves, but a vector index must be told about deleted
        // ones.
        let (store, vectors) = (self.context.store.clone(), self.tiers.vectors.clone());
        tokio::spawn(async move {
            let only = store
                .read_committed(move |db| dreams::deleted_since_changed(db, id_range))
                .await
                .ok();
            vectors.do_send(Evict { id_range, only });
        });
    }
}

#[derive(Clone, Copy)]
enum Step {
    Scan,
    Decay,
    Summarise,
}

/// Returns when each kind of step is next due. The steps that need no model come first, so that a
/// spent budget does not delay them.
fn schedule(db: &Tx, id_range: OwnerIdRange) -> store::Result<[(Step, Option<DateTime<Utc>>); 3]> {
    Ok([
        (
            Step::Scan,
            consolidation_state::unreviewed(db, id_range, 1)?.pop().map(|_| DateTime::UNIX_EPOCH),
        ),
        (Step::Decay, decay::due(db, id_range)?),
        (Step::Summarise, summaries::due(db, id_range)?),
    ])
}

fn next_step(db: &Tx, id_range: OwnerIdRange, now: DateTime<Utc>) -> store::Result<Option<Step>> {
    let mut schedule = schedule(db, id_range)?.into_iter();
    Ok(schedule.find(|(_, due)| due.is_some_and(|due| due <= now)).map(|(step, _)| step))
}
