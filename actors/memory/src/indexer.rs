//! The `MemoryIndexer` actor, which processes the backlog of embedding and fact extraction. It owns
//! one worker for each kind of task. A worker handles one batch of one owner at a time, and visits
//! owners in rotation.
//!
//! A task leaves the backlog only in the commit that stores its result, so no task is lost if the
//! actor or the process dies. A panic fails one batch.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, fut::wrap_future};
use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use ghostswarm_protocol::{MemoryId, RunError};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, backlog, backlog::IndexTask, vectors},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    context::{ChargeTo, MemoryContext, is_caller_error, is_rejected_input},
    index_batch,
    index_batch::{IndexBatch, retry_delay},
    tier::tier_failed,
};

/// The backlog is polled, because CLI commands add tasks from their own process and cannot wake the
/// indexer.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// If a node rejects more texts than this in a row, the node is taken to be at fault and not the
/// texts.
const MAX_REJECTED: u32 = 8;
/// After this many failures in a row, callers stop waiting for the embedder.
const STALLED_AFTER: u32 = 3;

pub struct MemoryIndexer {
    pub(crate) context: Arc<MemoryContext>,
    /// Notifies after each batch of embedding. The value is true while the embedder keeps failing.
    pub(crate) stalled: watch::Sender<bool>,
}

impl MemoryIndexer {
    /// Starts to process the backlog. The server calls this once it has recovered its runs.
    pub fn spawn(self) {
        self.start();
    }
}

impl Actor for MemoryIndexer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for task in [IndexTask::Embed, IndexTask::Extract] {
            let stalled = (task == IndexTask::Embed).then(|| self.stalled.clone());
            let worker = Worker {
                context: self.context.clone(),
                task,
                stalled,
                cursor: MemoryId(0),
                model_checked: false,
                rejected: 0,
            };
            ctx.spawn(wrap_future(worker.work()));
        }
    }
}

/// The loop that processes one kind of task.
struct Worker {
    context: Arc<MemoryContext>,
    task: IndexTask,
    stalled: Option<watch::Sender<bool>>,
    cursor: MemoryId,
    /// The stored vectors have been checked against the current embedder, and those of another
    /// model are queued to be embedded again.
    model_checked: bool,
    /// How many texts in a row a node has refused one by one.
    rejected: u32,
}

enum Next {
    Batch(IndexBatch),
    Wait(Duration),
}

impl Worker {
    async fn work(mut self) {
        let (mut work_added, mut settings_changed, mut failures) =
            (self.context.work_added.subscribe(), self.context.settings_changed.subscribe(), 0_u32);
        loop {
            work_added.mark_unchanged();
            let outcome = AssertUnwindSafe(self.process_batch())
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Err(tier_failed()));
            let backing_off = outcome.is_err();
            let pause = match outcome {
                Ok(Some(idle)) => idle,
                Ok(None) => {
                    failures = 0;
                    Duration::ZERO
                }
                Err(error) => {
                    tracing::debug!(task = ?self.task, "{error}");
                    failures = failures.saturating_add(1);
                    retry_delay(Duration::from_millis(500), failures - 1, MAX_BACKOFF)
                }
            };

            self.stalled.iter().for_each(|stalled| {
                stalled.send_modify(|stalled| *stalled = backing_off && failures >= STALLED_AFTER)
            });
            tokio::select! {
                biased;
                _ = settings_changed.changed() => (self.model_checked, failures) = (false, 0),
                _ = timeout(pause, async { if backing_off { pending().await } else { work_added.changed().await } }) => {}
            }
        }
    }

    /// Processes one batch. Returns `Some` with the time to wait if no batch was due, or with zero
    /// if a rejected batch is to be retried in halves.
    async fn process_batch(&mut self) -> Result<Option<Duration>, RunError> {
        let (settings, store, task, cursor) =
            (self.context.settings(), &self.context.store, self.task, self.cursor);
        if !index_batch::is_enabled(task, &settings) {
            return Ok(Some(POLL_INTERVAL));
        }
        if task == IndexTask::Embed && !self.model_checked {
            if store.read(vectors::any_for_any_owner).await? {
                let model = self.context.model(&settings.embedding).await?;
                store.write(move |db| vectors::adopt(db, &model)).await?;
            }
            self.model_checked = true;
        }
        let (context, permit) = (&self.context, self.context.acquire_permit(task).await);
        let batch = match store.read_committed(move |db| next(db, task, cursor, Utc::now())).await?
        {
            Next::Batch(batch) => batch,
            Next::Wait(pause) => return Ok(Some(pause)),
        };
        self.cursor = batch.id_range.last();
        let done = match task {
            IndexTask::Embed => {
                batch.embed(context, &ChargeTo::Owner(batch.owner.clone()), &permit).await
            }
            IndexTask::Extract => {
                let work =
                    async |run: &_| batch.extract(context, run, &permit, |_, _| Ok(())).await;
                context
                    .in_run(&batch.owner, "Extracting facts", work)
                    .await
                    .inspect(|()| context.wake_indexer())
            }
        };
        let Err(error) = done else {
            self.rejected = 0;
            return Ok(None);
        };

        batch.postpone(context, &error).await?;
        if is_rejected_input(&error) && batch.items.len() > 1 {
            return Ok(Some(Duration::ZERO));
        }
        self.rejected = self.rejected.saturating_add(is_rejected_input(&error).into());
        if is_caller_error(&error) || (is_rejected_input(&error) && self.rejected <= MAX_REJECTED) {
            Ok(None)
        } else {
            Err(error)
        }
    }
}

fn next(db: &Tx, task: IndexTask, mut cursor: MemoryId, now: DateTime<Utc>) -> store::Result<Next> {
    let mut skipped = Vec::new();
    while let Some(first) =
        backlog::next_due(db, task, cursor, now)?.filter(|first| !skipped.contains(first))
    {
        if let Some((owner, id_range)) = OwnerIdRange::holding(db, first)?
            && let Some(batch) = IndexBatch::read(db, owner, id_range, task, first, now)?
        {
            return Ok(Next::Batch(batch));
        }
        // The task's owner is being forgotten, so skip that owner's range of ids.
        skipped.push(first);
        cursor = OwnerIdRange::end_of_range(first);
    }
    let wait = backlog::earliest(db, task)?
        .map(|due| (due - now).to_std().unwrap_or(Duration::from_secs(1)));
    Ok(Next::Wait(wait.map_or(POLL_INTERVAL, |wait| wait.min(POLL_INTERVAL))))
}
