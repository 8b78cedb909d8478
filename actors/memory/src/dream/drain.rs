//! Light sleep: doing an owner's chores without waiting for them to fall due.

use chrono::Utc;
use ghostswarm_protocol::{ChangeKind, Event, Owner, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, backlog, backlog::IndexTask},
};

use super::{Dream, Reversal};
use crate::{
    Memory, chores,
    chores::Batch,
    means::{Payer, is_own_fault, is_refusal},
    profile::Absorbed,
};

impl Memory {
    /// Owners whose journal a light sleep could work on. Embedding and retries alone are no reason
    /// to sleep, since the `MemoryIndexer` does those as soon as they can be done.
    pub async fn with_backlog(&self) -> Result<Vec<Owner>, RunError> {
        if !chores::is_on(IndexTask::Extract, &self.settings()) {
            return Ok(Vec::new());
        }
        Ok(self.means.store.peek(|db| backlog::owners_waiting(db, IndexTask::Extract)).await?)
    }

    /// Does one batch of the journal of the run's owner. False if none was left.
    pub async fn drain_once(&self, run: &Run) -> Result<bool, RunError> {
        let (means, settings) = (&self.means, self.settings());
        for chore in [IndexTask::Extract, IndexTask::Embed] {
            let find = async || {
                let owner = run.owner().clone();
                means.store.read(move |db| first_batch(db, owner, chore)).await
            };
            // Waiting for the turn could mean to wait for another owner's call.
            if !chores::is_on(chore, &settings) || find().await?.is_none() {
                continue;
            }
            let turn = means.turn_at(chore).await;
            let Some(batch) = find().await? else { continue };
            let (sleep, space) = (run.id().clone(), batch.space);
            let done = match chore {
                IndexTask::Embed => batch.embed(means, &Payer::Run(run.clone()), &turn).await,
                IndexTask::Extract => {
                    let log = move |db: &Tx, absorbed: &Absorbed| {
                        report(&Dream { db, space, sleep: &sleep, now: Utc::now() }, absorbed)
                    };
                    batch.extract(means, run, &turn, log).await
                }
            };
            means.nudge();
            let Err(error) = done else { return Ok(true) };
            // The sleep's budget is not the key's, so the `MemoryIndexer` may still be able to pay.
            if is_own_fault(&error) {
                return Err(error);
            }
            batch.put_off(means, &error).await?;
            run.emit(Event::Warning { message: format!("a chore of memory is put off: {error}") });
            return Ok(is_refusal(&error) && batch.items.len() > 1);
        }
        Ok(false)
    }
}

fn first_batch(db: &Tx, owner: Owner, chore: IndexTask) -> store::Result<Option<Batch>> {
    let Some(space) = Space::find(db, &owner)? else { return Ok(None) };
    Batch::read(db, owner, space, chore, space.first(), Utc::now())
}

pub(super) fn report(dream: &Dream<'_>, absorbed: &Absorbed) -> store::Result<()> {
    let Absorbed { fact, message, times, is_new, ended } = absorbed;
    let (id, times) = (fact.id, times.clone());
    let (kind, reversal) = match fact.until.filter(|_| *ended) {
        Some(ended) => (ChangeKind::Settled, Reversal::Resume { id, ended }),
        None if *is_new => (ChangeKind::Added, Reversal::Retract { id, times }),
        None => (ChangeKind::Merged, Reversal::Retract { id, times }),
    };
    dream.report(kind, Some(id), &fact.sentence(), &[*message], reversal)
}
