//! The pool's view of remote workers: which ones exist, and which assignments are on offer to them.
//!
//! Only as many assignments are on offer as there are free remote workers. The rest stay in the
//! pool's queue, where jobs take turns. An offered assignment belongs to the pool until it is
//! claimed, so a local worker that becomes free can still take it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use actix::{Message, Recipient};
use ghostswarm_protocol::{ErrorCode, RunError};
use ghostswarm_runs::fair::FairQueue;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::Instant};
use utoipa::ToSchema;

use super::{
    assign::Assign,
    requirements::{Capabilities, Requirements},
};

/// Worker processes beyond this number are ignored.
const MAX_PROCESSES: usize = 10_000;

pub(crate) const NO_WORKER: &str =
    "work waits, but `swarm.workers` is 0 and no remote worker has joined";

/// What a worker process reports about itself at regular intervals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Introduction)]
pub struct WorkerInfo {
    #[schema(value_type = String)]
    pub name: Arc<str>,
    pub version: String,
    /// The number of its workers, which is 0 while it drains.
    pub workers: usize,
    #[serde(flatten)]
    pub capabilities: Capabilities,
}

impl WorkerInfo {
    fn suits(&self, assign: &Assign) -> bool {
        !assign.failed_on.contains(&self.name) && self.capabilities.meet(assign.requirements())
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RemoteWorker {
    #[serde(flatten)]
    pub info: WorkerInfo,
    pub busy: usize,
}

/// The answer to a remote worker that claims an offered assignment.
pub(crate) enum ClaimResult {
    Granted(Box<Assign>, RemoteSlot),
    /// The assignment is on offer, but this worker cannot serve it.
    NotForYou,
    /// The assignment is no longer on offer.
    Stale,
}

/// A remote worker counts as busy for as long as its slot is held.
pub(crate) struct RemoteSlot {
    worker: Arc<str>,
    pool: Recipient<SlotReleased>,
}

/// Tells the pool that the named remote worker has finished an assignment.
#[derive(Message)]
#[rtype("()")]
pub(super) struct SlotReleased(pub Arc<str>);

impl Drop for RemoteSlot {
    fn drop(&mut self) {
        self.pool.do_send(SlotReleased(self.worker.clone()));
    }
}

pub(super) struct RemoteWorkers {
    /// The known processes by name, each with the time of its last message.
    peers: BTreeMap<Arc<str>, (WorkerInfo, Instant)>,
    busy: HashMap<Arc<str>, usize>,
    /// The assignments on offer, by attempt number. No number is used twice.
    offered: BTreeMap<u64, Assign>,
    last_attempt: u64,
    /// Offers up to this attempt number have waited for a whole tick.
    waited_up_to: u64,
    /// Receives the attempt number of each offer, to publish it through the broker.
    announce: mpsc::Sender<u64>,
    /// How long a process may be silent before it is forgotten.
    timeout: Duration,
    /// When a process last joined, changed or left. An assignment that nobody can serve waits for
    /// `timeout` after that, since the process that can serve it may be restarting.
    changed: Instant,
    /// Whether work has waited for longer than `timeout` with no local or remote worker.
    has_no_workers: bool,
}

impl RemoteWorkers {
    pub fn new(announce: mpsc::Sender<u64>, timeout: Duration) -> Self {
        let (peers, busy, offered) = Default::default();
        let changed = Instant::now();
        Self {
            peers,
            busy,
            offered,
            last_attempt: 0,
            waited_up_to: 0,
            announce,
            timeout,
            changed,
            has_no_workers: false,
        }
    }

    pub fn register(&mut self, info: WorkerInfo) {
        let (name, now) = (info.name.clone(), Instant::now());
        let known = self.peers.get(&name).map(|(known, _)| known);
        if known != Some(&info) {
            self.changed = now;
        }
        if known.is_none() {
            if self.peers.len() >= MAX_PROCESSES {
                return;
            }
            tracing::info!(worker = %name, workers = info.workers, "a remote worker has joined");
        }
        self.peers.insert(name, (info, now));
    }

    pub fn unregister(&mut self, worker: &str) {
        if self.peers.remove(worker).is_some() {
            tracing::info!(worker, "a remote worker has left");
            self.changed = Instant::now();
        }
    }

    pub fn release_slot(&mut self, worker: &str) {
        if let Some((worker, busy @ 2..)) = self.busy.remove_entry(worker) {
            self.busy.insert(worker, busy - 1);
        }
    }

    pub fn workers(&self) -> usize {
        self.peers.values().map(|(peer, _)| peer.workers).sum()
    }

    pub fn list(&self) -> Vec<RemoteWorker> {
        let row = |(peer, _): &(WorkerInfo, _)| RemoteWorker {
            info: peer.clone(),
            busy: self.busy_at(peer),
        };
        self.peers.values().map(row).collect()
    }

    pub fn offered(&self) -> impl Iterator<Item = &Assign> {
        self.offered.values()
    }

    pub fn claim(
        &mut self,
        attempt: u64,
        worker: Arc<str>,
        pool: Recipient<SlotReleased>,
    ) -> ClaimResult {
        let Some(assign) =
            self.offered.remove(&attempt).filter(|assign| !assign.guard.is_cancelled())
        else {
            return ClaimResult::Stale;
        };
        if !self.peers.get(&worker).is_some_and(|(peer, _)| peer.suits(&assign)) {
            self.offered.insert(attempt, assign);
            return ClaimResult::NotForYou;
        }
        *self.busy.entry(worker.clone()).or_default() += 1;
        ClaimResult::Granted(Box::new(assign), RemoteSlot { worker, pool })
    }

    /// Returns the next assignment for a local worker. One that this process cannot serve is left
    /// to remote workers. If none of them can serve it either, it is returned, and fails as it
    /// would without a cluster.
    pub fn take(&mut self, queue: &mut FairQueue<Assign>, here: &Capabilities) -> Option<Assign> {
        let suits =
            |assign: &Assign| here.meet(assign.requirements()) || self.is_unservable(assign);
        let oldest = self.offered.iter().find(|(_, assign)| suits(assign));
        match oldest.map(|(attempt, _)| *attempt) {
            Some(attempt) if attempt <= self.waited_up_to => self.offered.remove(&attempt),
            // A recent offer is about to be claimed by a remote worker, so prefer the queue.
            offer => queue.take(suits).or_else(|| self.offered.remove(&offer?)),
        }
    }

    /// Puts assignments on offer until every free remote worker has one.
    pub fn offer(&mut self, queue: &mut FairQueue<Assign>) {
        if queue.is_empty() {
            return;
        }
        let mut free: Vec<_> = (self.peers.values())
            .map(|(peer, _)| (peer, peer.workers.saturating_sub(self.busy_at(peer))))
            .filter(|(_, room)| *room > 0)
            .collect();
        let find = |free: &[(&WorkerInfo, usize)], assign: &Assign| {
            free.iter().position(|(peer, _)| peer.suits(assign))
        };
        let fill = |free: &mut Vec<(&WorkerInfo, usize)>, assign: &Assign| {
            if let Some(index) = find(free, assign) {
                free[index].1 -= 1;
                if free[index].1 == 0 {
                    free.swap_remove(index);
                }
            }
        };
        self.offered.values().for_each(|assign| fill(&mut free, assign));
        while !free.is_empty()
            && let Some(assign) = queue.take(|assign| find(&free, assign).is_some())
        {
            if !assign.guard.is_cancelled() {
                fill(&mut free, &assign);
                self.last_attempt += 1;
                self.offered.insert(self.last_attempt, assign);
                // If the channel is full, the next tick announces the offer.
                let _ = self.announce.try_send(self.last_attempt);
            }
        }
    }

    /// Forgets silent processes, and announces waiting offers again, since the broker may have lost
    /// them.
    pub fn tick(
        &mut self,
        queue: &mut FairQueue<Assign>,
        has_local_workers: bool,
        broker_is_down: bool,
    ) {
        // While the broker is down, nobody knows which processes exist, so the wait starts again.
        if broker_is_down {
            self.changed = Instant::now();
        }
        let is_silent =
            |_: &_, (_, last_seen): &mut (_, Instant)| last_seen.elapsed() > self.timeout;
        for (worker, _) in self.peers.extract_if(.., is_silent) {
            tracing::warn!(%worker, "a remote worker has gone silent");
            self.changed = Instant::now();
        }
        for (attempt, assign) in std::mem::take(&mut self.offered) {
            if assign.guard.is_cancelled() || !self.can_serve(&assign) {
                queue.push(assign.guard.run().id().root(), assign);
                continue;
            }
            if attempt <= self.waited_up_to {
                let _ = self.announce.try_send(attempt);
            }
            self.offered.insert(attempt, assign);
        }
        self.waited_up_to = self.last_attempt;
        queue.retain(|assign| !assign.guard.is_cancelled());
        let has_no_workers =
            !has_local_workers && self.peers.is_empty() && self.changed.elapsed() > self.timeout;
        if has_no_workers && !self.has_no_workers && !queue.is_empty() {
            tracing::warn!("{NO_WORKER}");
        }
        self.has_no_workers = has_no_workers && (self.has_no_workers || !queue.is_empty());
        if !has_local_workers {
            // The worker that was to take over has gone, so those that failed get another try.
            while let Some(mut assign) =
                queue.take(|assign| !assign.failed_on.is_empty() && !self.can_serve(assign))
            {
                assign.failed_on.clear();
                queue.push(assign.guard.run().id().root(), assign);
            }
            self.refuse_unservable(queue);
        }
    }

    fn can_serve(&self, assign: &Assign) -> bool {
        self.serving().any(|peer| peer.suits(assign))
    }

    /// Returns why the first remote worker cannot serve an assignment, if none can. With no worker
    /// at all, a job waits and a batch pauses.
    fn refusal(&self, assign: &Assign) -> Option<RunError> {
        if self.has_no_workers && assign.guard.run().can_halt() {
            return Some(RunError::new(ErrorCode::NoNode, NO_WORKER));
        }
        remote_refusal(self.serving(), assign.requirements())
    }

    fn refuse_unservable(&self, queue: &mut FairQueue<Assign>) {
        let is_refused =
            |assign: &Assign| self.is_unservable(assign) && self.refusal(assign).is_some();
        let mut halted = Vec::new();
        while let Some(assign) = queue.take(is_refused)
            && let Some(why) = self.refusal(&assign)
        {
            // A batch pauses instead, and suspends the assignment.
            if assign.guard.run().can_halt() {
                assign.guard.run().halt_new_calls(why);
                halted.push(assign);
            } else {
                assign.guard.refuse(why);
            }
        }
        halted.into_iter().for_each(|assign| queue.push(assign.guard.run().id().root(), assign));
    }

    /// Whether no known process could serve the assignment for longer than `timeout`. A process
    /// that is draining counts as able to, since it may be about to restart.
    fn is_unservable(&self, assign: &Assign) -> bool {
        self.changed.elapsed() > self.timeout
            && !self.peers.values().any(|(peer, _)| peer.suits(assign))
    }

    fn serving(&self) -> impl Iterator<Item = &WorkerInfo> + Clone {
        self.peers.values().map(|(peer, _)| peer).filter(|peer| peer.workers > 0)
    }

    fn busy_at(&self, peer: &WorkerInfo) -> usize {
        self.busy.get(&peer.name).copied().unwrap_or_default()
    }
}

/// Returns why the first of these processes cannot meet the requirements, if there is at least one
/// process and none of them can.
pub(crate) fn remote_refusal<'a>(
    mut peers: impl Iterator<Item = &'a WorkerInfo> + Clone,
    requirements: Requirements<'_>,
) -> Option<RunError> {
    let first =
        peers.clone().next().filter(|_| !peers.any(|peer| peer.capabilities.meet(requirements)))?;
    first.capabilities.refusal(requirements, &first.name)
}
