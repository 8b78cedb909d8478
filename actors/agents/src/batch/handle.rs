//! The list of this process's live batches, and the handle by which callers pause and resume one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use actix::{Actor, Addr};
use ghostswarm_protocol::{Batch, Budget, RunError, RunId, lock};
use ghostswarm_runs::run::RunGuard;
use tokio::sync::watch;

use super::actor::{BatchActor, Pause, Resume};
use crate::{agent::Start, arbiters::Arbiters, services::Services, swarm::Workers};

/// The batches that are live in this process, paused ones included.
#[derive(Clone)]
pub(crate) struct Batches {
    live: Arc<Mutex<HashMap<RunId, LiveBatch>>>,
    services: Services,
    workers: Workers,
    arbiters: Arbiters,
}

#[derive(Clone)]
pub struct LiveBatch {
    pub(crate) work: Arc<Batch>,
    actor: Addr<BatchActor>,
    paused: watch::Receiver<bool>,
}

impl Batches {
    pub fn new(services: Services, workers: Workers, arbiters: Arbiters) -> Self {
        Self { live: Arc::default(), services, workers, arbiters }
    }

    pub fn launch(&self, guard: RunGuard, work: Batch) {
        let (id, work) = (guard.run().id().clone(), Arc::new(work));
        let unlist = {
            let (live, id, work) = (self.live.clone(), id.clone(), work.clone());
            move || {
                let mut live = lock(&live);
                // The batch may have been reopened meanwhile, and then the entry is another
                // actor's.
                if live.get(&id).is_some_and(|batch| Arc::ptr_eq(&batch.work, &work)) {
                    live.remove(&id);
                }
            }
        };
        let actor = BatchActor::new(self.services.clone(), self.workers.clone(), unlist);
        let paused = actor.paused();
        let actor = BatchActor::start_in_arbiter(self.arbiters.next(), |_| actor);
        // List the batch before it starts, or a quick one could end first and then stay listed.
        lock(&self.live).insert(id, LiveBatch { work: work.clone(), actor: actor.clone(), paused });
        actor.do_send(Start { guard, work });
    }

    pub fn get(&self, id: &RunId) -> Option<LiveBatch> {
        lock(&self.live).get(id).cloned()
    }
}

impl LiveBatch {
    /// Returns once the batch is paused, or has ended.
    pub async fn until_settled(mut self) {
        let _ = self.paused.wait_for(|paused| *paused).await;
    }

    /// Returns once the batch's calls in flight have ended, and the pause is on disk.
    pub async fn pause(self) {
        // The actor is gone only if the batch has ended.
        let _ = self.actor.send(Pause).await;
    }

    /// Returns once the new total, or without one the end of the pause, is on disk. Returns false
    /// if the batch has ended meanwhile.
    pub(crate) async fn resume(
        &self,
        budget: Option<Budget>,
        retry_failed: bool,
    ) -> Result<bool, RunError> {
        self.actor.send(Resume { budget, retry_failed }).await.unwrap_or(Ok(false))
    }
}
