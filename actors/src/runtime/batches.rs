//! What the outside can ask of a batch.

use futures_util::{Stream, stream};

use super::Runtime;
use crate::{
    batch::LiveBatch,
    lock,
    protocol::{Batch, Budget, Owner, RowResult, RunError, RunId, Work},
    run::NewRun,
    store::{StoreError, batches},
};

impl Runtime {
    /// `None` if it has ended, or another process has it.
    pub async fn live_batch(&self, id: &RunId) -> Option<LiveBatch> {
        // Once `Runs` answers, it has launched the batches that it resumes at start.
        self.runs.counts().await.ok()?;
        self.batches.get(id)
    }

    /// A budget that names nothing keeps the total that the batch has.
    pub async fn resume_batch(
        &self,
        batch: &LiveBatch,
        owner: Owner,
        budget: Budget,
    ) -> Result<(), RunError> {
        if budget == Budget::default() {
            return batch.resume(None).await;
        }
        let budget = Batch::total(budget, lock(&self.run_settings).budget);
        let new = NewRun { owner, budget, title: None };
        self.check(&new, &Work::Batch(Batch::clone(&batch.work))).await?;
        batch.resume(Some(budget)).await
    }

    /// The rows that have ended, in order, a page at a time.
    pub fn batch_results(
        &self,
        id: RunId,
    ) -> impl Stream<Item = Result<Vec<RowResult>, StoreError>> + use<> {
        stream::try_unfold((self.store.clone(), id, 0), async |(store, id, after)| {
            let batch = id.clone();
            let page = store.peek(move |db| batches::results(db, &batch, after)).await?;
            let (places, results): (Vec<_>, _) = page.into_iter().unzip();
            Ok(places.last().map(|last| (results, (store, id, *last))))
        })
    }
}
