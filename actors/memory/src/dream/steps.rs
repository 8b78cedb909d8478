//! Chooses the consolidation step that is due for an owner, and runs it.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, consolidation_state, dreams},
};

use super::{decay, scan, summaries, transaction::SleepTx};
use crate::{Memory, tier::Evict};

impl Memory {
    /// Lists the owners for whom `dream_once` has work.
    pub async fn owners_due_to_dream(&self, now: DateTime<Utc>) -> Result<Vec<Owner>, RunError> {
        if !self.settings().enabled {
            return Ok(Vec::new());
        }
        Ok(self.context.store.peek(move |db| dreams::owners_due(db, now)).await?)
    }

    /// Does one step of consolidation, with at most one model call and one commit. Returns false if
    /// no step was due.
    pub async fn dream_once(&self, run: &Run, now: DateTime<Utc>) -> Result<bool, RunError> {
        let (owner, settings, store) = (run.owner().clone(), self.settings(), &self.context.store);
        if !settings.enabled {
            return Ok(false);
        }
        let find = move |db: &Tx| match Space::find(db, &owner)? {
            Some(space) if dreams::is_due(db, space, now)? => {
                next_step(db, space, now).map(|step| Some((space, step)))
            }
            _ => Ok(None),
        };
        let Some((space, step)) = store.read(find).await? else {
            return Ok(false);
        };
        let (sleep, review) = (run.id().clone(), settings.review_skills);
        let draft = match step {
            Some(Step::Summarise) => Some(summaries::draft(&self.context, run, space, now).await?),
            _ => None,
        };
        let commit = move |db: &Tx| {
            let tx = SleepTx { db, space, sleep: &sleep, now };
            match (step, &draft) {
                (Some(Step::Scan), _) => scan::scan_new(&tx, review)?,
                (Some(Step::Decay), _) => decay::record_decay(&tx)?,
                (_, Some(draft)) => draft.commit(&tx)?,
                _ => {}
            }
            dreams::set_due(
                db,
                space,
                schedule(db, space)?.into_iter().filter_map(|(_, due)| due).min(),
            )
        };
        store.write(commit).await?;
        self.context.wake_indexer();
        Ok(step.is_some())
    }

    /// Updates the caches after a sleep's changes, or their undoing, have been committed.
    pub fn refresh(&self, space: Space) {
        self.context.wake_indexer();
        // The caches load new memories by themselves, but a vector index must be told about deleted
        // ones.
        let (store, vectors) = (self.context.store.clone(), self.tiers.vectors.clone());
        tokio::spawn(async move {
            let only = store.peek(move |db| dreams::deleted_since_changed(db, space)).await.ok();
            vectors.do_send(Evict { space, only });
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
fn schedule(db: &Tx, space: Space) -> store::Result<[(Step, Option<DateTime<Utc>>); 3]> {
    Ok([
        (
            Step::Scan,
            consolidation_state::unreviewed(db, space, 1)?.pop().map(|_| DateTime::UNIX_EPOCH),
        ),
        (Step::Decay, decay::due(db, space)?),
        (Step::Summarise, summaries::due(db, space)?),
    ])
}

fn next_step(db: &Tx, space: Space, now: DateTime<Utc>) -> store::Result<Option<Step>> {
    let mut schedule = schedule(db, space)?.into_iter();
    Ok(schedule.find(|(_, due)| due.is_some_and(|due| due <= now)).map(|(step, _)| step))
}
