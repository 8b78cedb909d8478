//! Batches: one run, one budget, and one job for each row.
//!
//! A batch replays no steps of its own. Which rows are still to do is read from the store, so a
//! first start, a restart and the end of a pause are all the same.

mod foreman;
mod outage;
mod shift;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ghostswarm_protocol::{Batch, Budget, RunError, RunId, lock};
use ghostswarm_runs::run::RunGuard;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::foreman::check_total;
use self::foreman::{BatchActor, Order};
use crate::{agent::Services, arbiters::Arbiters, swarm::Workers};

const ORDERS_AHEAD: usize = 16;

/// The batches that are live in this process, paused ones included.
#[derive(Clone)]
pub(crate) struct Batches {
    live: Arc<Mutex<HashMap<RunId, LiveBatch>>>,
    kit: Services,
    workers: Workers,
    arbiters: Arbiters,
}

#[derive(Clone)]
pub struct LiveBatch {
    pub(crate) work: Arc<Batch>,
    orders: mpsc::Sender<Order>,
    paused: watch::Receiver<bool>,
}

impl Batches {
    pub fn new(kit: Services, workers: Workers, arbiters: Arbiters) -> Self {
        Self { live: Arc::default(), kit, workers, arbiters }
    }

    pub fn launch(&self, ticket: RunGuard, work: Batch) {
        let (id, work) = (ticket.run().id().clone(), Arc::new(work));
        let ((orders, inbox), (pausing, paused)) =
            (mpsc::channel(ORDERS_AHEAD), watch::channel(false));
        let own = orders.clone();
        lock(&self.live).insert(id.clone(), LiveBatch { work: work.clone(), orders, paused });
        let foreman = BatchActor::new(work, self.kit.clone(), self.workers.clone(), inbox, pausing);
        let live = self.live.clone();
        self.arbiters.next().spawn_fn(move || {
            actix::spawn(async move {
                foreman.see_through(ticket).await;
                let mut live = lock(&live);
                // The batch may have been reopened meanwhile, with another foreman.
                if live.get(&id).is_some_and(|batch| batch.orders.same_channel(&own)) {
                    live.remove(&id);
                }
            });
        });
    }

    pub fn get(&self, id: &RunId) -> Option<LiveBatch> {
        lock(&self.live).get(id).cloned()
    }
}

impl LiveBatch {
    /// Returns once it is paused, or no longer live.
    pub async fn until_settled(mut self) {
        let _ = self.paused.wait_for(|paused| *paused).await;
    }

    /// Returns once its calls in flight have ended, and the pause is on disk.
    pub async fn pause(self) {
        let _ = self.orders.send(Order::Pause).await;
        self.until_settled().await;
    }

    /// Returns once the new total, or without one the end of the pause, is on disk. Gives false
    /// if the batch has ended meanwhile.
    pub(crate) async fn resume(
        &self,
        budget: Option<Budget>,
        retry_failed: bool,
    ) -> Result<bool, RunError> {
        let (reply, resumed) = oneshot::channel();
        let _ = self.orders.send(Order::Resume { budget, retry_failed, reply }).await;
        resumed.await.map_or(Ok(false), |resumed| resumed.map(|()| true))
    }
}
