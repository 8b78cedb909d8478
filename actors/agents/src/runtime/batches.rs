//! The runtime's methods for finding, resuming and reading a batch.

use futures_util::{Stream, stream};
use ghostswarm_protocol::{
    Batch, Budget, Output, Owner, RowResult, RunError, RunId, RunView, Work, lock,
};
use ghostswarm_runs::run::NewRun;
use ghostswarm_store::{StoreError, batches, runs, runs::Scope};

use super::Runtime;
use crate::batch::{LiveBatch, check_total};

impl Runtime {
    /// Returns `None` if the batch has ended, or runs in another process.
    pub async fn live_batch(&self, id: &RunId) -> Option<LiveBatch> {
        // Once `Runs` answers, it has launched the batches that it resumes at start.
        self.runs.counts().await.ok()?;
        self.batches.get(id)
    }

    /// Resumes a batch. An empty budget keeps the batch's current total. With `retry_failed`, its
    /// failed rows are run again, even if the batch has ended.
    pub async fn resume_batch(
        &self,
        id: &RunId,
        budget: Budget,
        retry_failed: bool,
    ) -> Result<(), RunError> {
        let cap = lock(&self.run_settings).budget;
        let total = (budget != Budget::default()).then(|| Batch::total(budget, cap));
        if let Some(batch) = self.live_batch(id).await {
            if let Some(budget) = total {
                let new = new_run(&self.batch_view(id).await?, budget);
                self.check(&new, &Work::Batch(Batch::clone(&batch.work))).await?;
            }
            if batch.resume(total, retry_failed).await? {
                return Ok(());
            }
        }
        if retry_failed { self.reopen_batch(id, total).await } else { Ok(()) }
    }

    /// Starts an ended batch again for its unfinished and failed rows. A batch whose rows are all
    /// done stays as it is.
    async fn reopen_batch(&self, id: &RunId, total: Option<Budget>) -> Result<(), RunError> {
        let view = self.batch_view(id).await?;
        if matches!(view.output, Some(Output::Batch(ended)) if ended.counts.done == ended.counts.total)
        {
            return Ok(());
        }
        total.iter().try_for_each(|total| check_total(*total, &view))?;
        let (new, batch) = (new_run(&view, total.unwrap_or(view.budget)), id.clone());
        let work = self.store.read(move |db| batches::work(db, &batch)).await?;
        self.check(&new, &work.ok_or_else(|| RunError::cannot_resume("its job is not kept"))?)
            .await?;
        self.cycle.note_activity();
        self.runs.reopen_batch(id.clone(), new).await
    }

    pub(super) async fn batch_view(&self, id: &RunId) -> Result<RunView, RunError> {
        let batch = id.clone();
        let view = self.store.read(move |db| runs::get(db, &Scope::default(), &batch)).await?;
        view.ok_or_else(|| RunError::not_found("batch", id.as_str()))
    }

    /// Streams the results of the rows that have ended, in order, a page at a time.
    pub fn batch_results(
        &self,
        id: RunId,
    ) -> impl Stream<Item = Result<Vec<RowResult>, StoreError>> + use<> {
        stream::try_unfold((self.store.clone(), id, 0), async |(store, id, after)| {
            let batch = id.clone();
            let page = store.read_committed(move |db| batches::results(db, &batch, after)).await?;
            let (places, results): (Vec<_>, _) = page.into_iter().unzip();
            Ok(places.last().map(|last| (results, (store, id, *last))))
        })
    }
}

/// Describes the batch for the admission checks, with `budget` as its total.
fn new_run(batch: &RunView, budget: Budget) -> NewRun {
    NewRun { owner: Owner::new(&batch.key, batch.user.as_deref()), budget, title: None }
}
