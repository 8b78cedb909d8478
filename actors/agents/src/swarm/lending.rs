//! The pool's view of remote workers: who is there, and which assignments are on offer to them.
//!
//! Only as many are on offer as there are free remote workers. The rest stay in the pool's queue,
//! where jobs take turns. An offer stays the pool's until it is claimed, so a local worker that
//! comes free can still take it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use ghostswarm_protocol::{ErrorCode, RunError};
use ghostswarm_runs::fair::FairQueue;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::Instant};
use utoipa::ToSchema;

use super::{
    Abilities, Assign, Needs,
    worker_pool::{Command, WorkerPool},
};

/// Past this, a further process is not heard.
const MOST_PROCESSES: usize = 10_000;

pub(crate) const NO_WORKER: &str =
    "work waits, but `swarm.workers` is 0 and no remote worker has joined";

/// What a worker process says of itself, again and again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Introduction {
    #[schema(value_type = String)]
    pub name: Arc<str>,
    pub version: String,
    /// Its worker actors. 0 while it drains.
    pub workers: usize,
    #[serde(flatten)]
    pub abilities: Abilities,
}

impl Introduction {
    fn suits(&self, assign: &Assign) -> bool {
        !assign.failed_on.contains(&self.name) && self.abilities.meet(assign.needs())
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RemoteWorker {
    #[serde(flatten)]
    pub introduction: Introduction,
    pub busy: usize,
}

pub(crate) enum Claimed {
    Yours(Box<Assign>, Place),
    /// It is on offer, but this worker cannot serve it.
    NotForYou,
    Stale,
}

/// A remote worker is busy for as long as this is held.
pub(crate) struct Place {
    worker: Arc<str>,
    pool: Addr<WorkerPool>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.pool.do_send(Command::Vacate(self.worker.clone()));
    }
}

pub(super) struct Lending {
    /// With when each was last heard.
    peers: BTreeMap<Arc<str>, (Introduction, Instant)>,
    busy: HashMap<Arc<str>, usize>,
    /// By attempt. No number is used twice.
    offered: BTreeMap<u64, Assign>,
    last_attempt: u64,
    /// Offers up to this one have waited for a whole tick.
    waited_to: u64,
    post: mpsc::Sender<u64>,
    patience: Duration,
    /// When a process last came, changed or went. What nobody can serve waits for `patience` after
    /// that, since the one that can may be restarting.
    changed: Instant,
    /// Whether work has long waited with no worker anywhere.
    is_deserted: bool,
}

impl Lending {
    pub fn new(post: mpsc::Sender<u64>, patience: Duration) -> Self {
        let (peers, busy, offered) = Default::default();
        let changed = Instant::now();
        Self {
            peers,
            busy,
            offered,
            last_attempt: 0,
            waited_to: 0,
            post,
            patience,
            changed,
            is_deserted: false,
        }
    }

    pub fn meet(&mut self, introduction: Introduction) {
        let (name, now) = (introduction.name.clone(), Instant::now());
        let known = self.peers.get(&name).map(|(known, _)| known);
        if known != Some(&introduction) {
            self.changed = now;
        }
        if known.is_none() {
            if self.peers.len() >= MOST_PROCESSES {
                return;
            }
            tracing::info!(worker = %name, workers = introduction.workers, "a remote worker has joined");
        }
        self.peers.insert(name, (introduction, now));
    }

    pub fn part(&mut self, worker: &str) {
        if self.peers.remove(worker).is_some() {
            tracing::info!(worker, "a remote worker has left");
            self.changed = Instant::now();
        }
    }

    pub fn vacate(&mut self, worker: &str) {
        if let Some((worker, busy @ 2..)) = self.busy.remove_entry(worker) {
            self.busy.insert(worker, busy - 1);
        }
    }

    pub fn workers(&self) -> usize {
        self.peers.values().map(|(peer, _)| peer.workers).sum()
    }

    pub fn roster(&self) -> Vec<RemoteWorker> {
        let row = |(peer, _): &(Introduction, _)| RemoteWorker {
            introduction: peer.clone(),
            busy: self.busy_at(peer),
        };
        self.peers.values().map(row).collect()
    }

    pub fn offered(&self) -> impl Iterator<Item = &Assign> {
        self.offered.values()
    }

    pub fn claim(&mut self, attempt: u64, worker: Arc<str>, pool: Addr<WorkerPool>) -> Claimed {
        let Some(assign) = self.offered.remove(&attempt).filter(|assign| !assign.ticket.is_void())
        else {
            return Claimed::Stale;
        };
        if !self.peers.get(&worker).is_some_and(|(peer, _)| peer.suits(&assign)) {
            self.offered.insert(attempt, assign);
            return Claimed::NotForYou;
        }
        *self.busy.entry(worker.clone()).or_default() += 1;
        Claimed::Yours(Box::new(assign), Place { worker, pool })
    }

    /// The next assignment for a local worker. What it lacks the means for is left to others,
    /// unless there are none, and it will then fail as it would without a cluster.
    pub fn take(&mut self, queue: &mut FairQueue<Assign>, here: &Abilities) -> Option<Assign> {
        let suits = |assign: &Assign| here.meet(assign.needs()) || self.is_stranded(assign);
        let oldest = self.offered.iter().find(|(_, assign)| suits(assign));
        match oldest.map(|(attempt, _)| *attempt) {
            Some(attempt) if attempt <= self.waited_to => self.offered.remove(&attempt),
            // A remote worker is about to claim a newer one.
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
        let find = |free: &[(&Introduction, usize)], assign: &Assign| {
            free.iter().position(|(peer, _)| peer.suits(assign))
        };
        let fill = |free: &mut Vec<(&Introduction, usize)>, assign: &Assign| {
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
            if !assign.ticket.is_void() {
                fill(&mut free, &assign);
                self.last_attempt += 1;
                self.offered.insert(self.last_attempt, assign);
                // If there is no room, the next tick posts it.
                let _ = self.post.try_send(self.last_attempt);
            }
        }
    }

    /// Forgets the silent, and posts again what waits, since the broker may have lost it.
    pub fn tick(
        &mut self,
        queue: &mut FairQueue<Assign>,
        has_local_workers: bool,
        broker_is_down: bool,
    ) {
        // Then nothing is known of who is there.
        if broker_is_down {
            self.changed = Instant::now();
        }
        let is_silent = |_: &_, (_, heard): &mut (_, Instant)| heard.elapsed() > self.patience;
        for (worker, _) in self.peers.extract_if(.., is_silent) {
            tracing::warn!(%worker, "a remote worker has gone silent");
            self.changed = Instant::now();
        }
        for (attempt, assign) in std::mem::take(&mut self.offered) {
            if assign.ticket.is_void() || !self.can_serve(&assign) {
                queue.push(assign.ticket.run().id().root(), assign);
                continue;
            }
            if attempt <= self.waited_to {
                let _ = self.post.try_send(attempt);
            }
            self.offered.insert(attempt, assign);
        }
        self.waited_to = self.last_attempt;
        queue.retain(|assign| !assign.ticket.is_void());
        let is_deserted =
            !has_local_workers && self.peers.is_empty() && self.changed.elapsed() > self.patience;
        if is_deserted && !self.is_deserted && !queue.is_empty() {
            tracing::warn!("{NO_WORKER}");
        }
        self.is_deserted = is_deserted && (self.is_deserted || !queue.is_empty());
        if !has_local_workers {
            // The worker that was to take over has gone, so those that failed get another try.
            while let Some(mut assign) =
                queue.take(|assign| !assign.failed_on.is_empty() && !self.can_serve(assign))
            {
                assign.failed_on.clear();
                queue.push(assign.ticket.run().id().root(), assign);
            }
            self.refuse_stranded(queue);
        }
    }

    fn can_serve(&self, assign: &Assign) -> bool {
        self.serving().any(|peer| peer.suits(assign))
    }

    /// Why the first worker cannot serve, if none can. With no worker, a job waits and a batch pauses.
    fn refusal(&self, assign: &Assign) -> Option<RunError> {
        if self.is_deserted && assign.ticket.run().can_halt() {
            return Some(RunError::new(ErrorCode::NoNode, NO_WORKER));
        }
        refusal(self.serving(), assign.needs())
    }

    fn refuse_stranded(&self, queue: &mut FairQueue<Assign>) {
        let is_refused =
            |assign: &Assign| self.is_stranded(assign) && self.refusal(assign).is_some();
        let mut halted = Vec::new();
        while let Some(assign) = queue.take(is_refused)
            && let Some(why) = self.refusal(&assign)
        {
            // A batch pauses instead, and suspends the assignment.
            if assign.ticket.run().can_halt() {
                assign.ticket.run().halt(why);
                halted.push(assign);
            } else {
                assign.ticket.refuse(why);
            }
        }
        halted.into_iter().for_each(|assign| queue.push(assign.ticket.run().id().root(), assign));
    }

    /// A worker that drains counts, since it may be on its way to a restart.
    fn is_stranded(&self, assign: &Assign) -> bool {
        self.changed.elapsed() > self.patience
            && !self.peers.values().any(|(peer, _)| peer.suits(assign))
    }

    fn serving(&self) -> impl Iterator<Item = &Introduction> + Clone {
        self.peers.values().map(|(peer, _)| peer).filter(|peer| peer.workers > 0)
    }

    fn busy_at(&self, peer: &Introduction) -> usize {
        self.busy.get(&peer.name).copied().unwrap_or_default()
    }
}

/// Why the first of these cannot serve, if there is one and none can.
pub(crate) fn refusal<'a>(
    mut peers: impl Iterator<Item = &'a Introduction> + Clone,
    needs: Needs<'_>,
) -> Option<RunError> {
    let first = peers.clone().next().filter(|_| !peers.any(|peer| peer.abilities.meet(needs)))?;
    first.abilities.refusal(needs, &first.name)
}
