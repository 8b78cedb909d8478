//! The `MemoryIndexer` actor. It works off what awaits embedding and fact extraction, one batch of one
//! owner at a time, with owners taking turns.
//!
//! A chore leaves the store only in the commit that holds its result, so a crash loses none. A
//! panic fails one batch.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, fut::wrap_future};
use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use ghostswarm_protocol::{MemoryId, RunError};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, backlog, backlog::IndexTask, vectors},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    chores,
    chores::{Batch, doubled},
    means::{MemoryContext, Payer, is_own_fault, is_refusal},
    tier::died,
};

/// Commands with a runtime of their own add chores, and tell nobody.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A node that refuses more texts in a row is at fault itself.
const MOST_REFUSED: u32 = 8;
/// After so many failures in a row, nobody should wait for the embedder.
const STALLED_AFTER: u32 = 3;

pub struct MemoryIndexer {
    pub means: Arc<MemoryContext>,
    /// Touched after each batch of embedding. True while the embedder keeps failing.
    pub stalled: watch::Sender<bool>,
}

impl Actor for MemoryIndexer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for chore in [IndexTask::Embed, IndexTask::Extract] {
            let stalled = (chore == IndexTask::Embed).then(|| self.stalled.clone());
            let lane = Lane {
                means: self.means.clone(),
                chore,
                stalled,
                cursor: MemoryId(0),
                adopted: false,
                refused: 0,
            };
            ctx.spawn(wrap_future(lane.work()));
        }
    }
}

struct Lane {
    means: Arc<MemoryContext>,
    chore: IndexTask,
    stalled: Option<watch::Sender<bool>>,
    cursor: MemoryId,
    /// The stored vectors have been checked against today's embedder.
    adopted: bool,
    /// How many texts in a row a node has refused one by one.
    refused: u32,
}

enum Next {
    Batch(Batch),
    Wait(Duration),
}

impl Lane {
    async fn work(mut self) {
        let (mut nudged, mut configured, mut failures) =
            (self.means.nudged.subscribe(), self.means.configured.subscribe(), 0_u32);
        loop {
            nudged.mark_unchanged();
            let turn =
                AssertUnwindSafe(self.turn()).catch_unwind().await.unwrap_or_else(|_| Err(died()));
            let resting = turn.is_err();
            let pause = match turn {
                Ok(Some(idle)) => idle,
                Ok(None) => {
                    failures = 0;
                    Duration::ZERO
                }
                Err(error) => {
                    tracing::debug!(chore = ?self.chore, "{error}");
                    failures = failures.saturating_add(1);
                    doubled(Duration::from_millis(500), failures - 1, LONGEST_REST)
                }
            };

            self.stalled.iter().for_each(|stalled| {
                stalled.send_modify(|stalled| *stalled = resting && failures >= STALLED_AFTER)
            });
            tokio::select! {
                biased;
                _ = configured.changed() => (self.adopted, failures) = (false, 0),
                _ = timeout(pause, async { if resting { pending().await } else { nudged.changed().await } }) => {}
            }
        }
    }

    /// Does one batch, or says how long there is nothing to do.
    async fn turn(&mut self) -> Result<Option<Duration>, RunError> {
        let (settings, store, chore, cursor) =
            (self.means.settings(), &self.means.store, self.chore, self.cursor);
        if !chores::is_on(chore, &settings) {
            return Ok(Some(LOOK_EVERY));
        }
        if chore == IndexTask::Embed && !self.adopted {
            if store.read(vectors::any_at_all).await? {
                let model = self.means.model(&settings.embedding).await?;
                store.write(move |db| vectors::adopt(db, &model)).await?;
            }
            self.adopted = true;
        }
        let (means, turn) = (&self.means, self.means.turn_at(chore).await);
        let batch = match store.peek(move |db| next(db, chore, cursor, Utc::now())).await? {
            Next::Batch(batch) => batch,
            Next::Wait(pause) => return Ok(Some(pause)),
        };
        self.cursor = batch.space.last();
        let done = match chore {
            IndexTask::Embed => batch.embed(means, &Payer::Owner(batch.owner.clone()), &turn).await,
            IndexTask::Extract => {
                let work = async |run: &_| batch.extract(means, run, &turn, |_, _| Ok(())).await;
                means
                    .in_run(&batch.owner, "Extracting facts", work)
                    .await
                    .inspect(|()| means.nudge())
            }
        };
        let Err(error) = done else {
            self.refused = 0;
            return Ok(None);
        };

        batch.put_off(means, &error).await?;
        if is_refusal(&error) && batch.items.len() > 1 {
            return Ok(Some(Duration::ZERO));
        }
        self.refused = self.refused.saturating_add(is_refusal(&error).into());
        if is_own_fault(&error) || (is_refusal(&error) && self.refused <= MOST_REFUSED) {
            Ok(None)
        } else {
            Err(error)
        }
    }
}

fn next(
    db: &Tx,
    chore: IndexTask,
    mut cursor: MemoryId,
    now: DateTime<Utc>,
) -> store::Result<Next> {
    let mut skipped = Vec::new();
    while let Some(first) =
        backlog::next_due(db, chore, cursor, now)?.filter(|first| !skipped.contains(first))
    {
        if let Some((owner, space)) = Space::holding(db, first)?
            && let Some(batch) = Batch::read(db, owner, space, chore, first, now)?
        {
            return Ok(Next::Batch(batch));
        }
        // Its owner is being forgotten.
        skipped.push(first);
        cursor = Space::end_of_range(first);
    }
    let wait = backlog::earliest(db, chore)?
        .map(|due| (due - now).to_std().unwrap_or(Duration::from_secs(1)));
    Ok(Next::Wait(wait.map_or(LOOK_EVERY, |wait| wait.min(LOOK_EVERY))))
}
