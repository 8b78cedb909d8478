//! Light sleep, which processes an owner's indexing backlog without waiting for the tasks to fall
//! due.

use chrono::Utc;
use ghostswarm_protocol::{ChangeKind, Event, Owner, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, backlog, backlog::IndexTask},
};

use super::{reversal::Reversal, transaction::SleepTx};
use crate::{
    Memory,
    context::{ChargeTo, is_caller_error, is_rejected_input},
    index_batch,
    index_batch::IndexBatch,
    profile::FactChange,
};

impl Memory {
    /// Lists the owners who have messages waiting for fact extraction. Pending embeddings and
    /// retries are no reason to sleep, because the `MemoryIndexer` does those as soon as it can.
    pub async fn owners_with_backlog(&self) -> Result<Vec<Owner>, RunError> {
        if !index_batch::is_enabled(IndexTask::Extract, &self.settings()) {
            return Ok(Vec::new());
        }
        Ok(self
            .context
            .store
            .read_committed(|db| backlog::owners_waiting(db, IndexTask::Extract))
            .await?)
    }

    /// Processes one batch of the backlog of the run's owner. Returns whether the caller should try
    /// another.
    pub async fn light_sleep_once(&self, run: &Run) -> Result<bool, RunError> {
        let (context, settings) = (&self.context, self.settings());
        for task in [IndexTask::Extract, IndexTask::Embed] {
            let find = async || {
                let owner = run.owner().clone();
                context.store.read(move |db| first_batch(db, owner, task)).await
            };
            // Look for work before taking the permit, because another owner's model call may be
            // holding it.
            if !index_batch::is_enabled(task, &settings) || find().await?.is_none() {
                continue;
            }
            let permit = context.acquire_permit(task).await;
            let Some(batch) = find().await? else { continue };
            let (sleep, id_range) = (run.id().clone(), batch.id_range);
            let done = match task {
                IndexTask::Embed => {
                    batch.embed(context, &ChargeTo::Run(run.clone()), &permit).await
                }
                IndexTask::Extract => {
                    let log = move |db: &Tx, change: &FactChange| {
                        report(&SleepTx { db, id_range, sleep: &sleep, now: Utc::now() }, change)
                    };
                    batch.extract(context, run, &permit, log).await
                }
            };
            context.wake_indexer();
            let Err(error) = done else { return Ok(true) };
            // The sleep has its own budget. The `MemoryIndexer` spends the key's, so it may still
            // be able to do this batch.
            if is_caller_error(&error) {
                return Err(error);
            }
            batch.postpone(context, &error).await?;
            run.emit(Event::Warning { message: format!("a chore of memory is put off: {error}") });
            return Ok(is_rejected_input(&error) && batch.items.len() > 1);
        }
        Ok(false)
    }
}

fn first_batch(db: &Tx, owner: Owner, task: IndexTask) -> store::Result<Option<IndexBatch>> {
    let Some(id_range) = OwnerIdRange::find(db, &owner)? else {
        return Ok(None);
    };
    IndexBatch::read(db, owner, id_range, task, id_range.lower_bound(), Utc::now())
}

/// Adds a fact that extraction changed to the sleep's report.
fn report(tx: &SleepTx<'_>, change: &FactChange) -> store::Result<()> {
    let FactChange { fact, message, times, is_new, ended } = change;
    let (id, times) = (fact.id, times.clone());
    let (kind, reversal) = match fact.until.filter(|_| *ended) {
        Some(ended) => (ChangeKind::Settled, Reversal::UndoFactEnd { id, ended }),
        None if *is_new => (ChangeKind::Added, Reversal::RetractFact { id, times }),
        None => (ChangeKind::Merged, Reversal::RetractFact { id, times }),
    };
    tx.report(kind, Some(id), &fact.sentence(), &[*message], reversal)
}
