//! The `WorkerPool` actor. It owns the workers and the queue of assignments, in which jobs take
//! turns. What its workers cannot take at once, it lends to remote ones.
//!
//! If it panics, it restarts with both. An assignment that it held at that moment fails.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised, Supervisor};
use ghostswarm_runs::{
    fair::FairQueue,
    supervise::{Backoff, survives},
};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use utoipa::ToSchema;

use super::{
    Abilities, Claimed, Introduction, RemoteWorker,
    lending::Lending,
    worker::{Assign, Worker},
};
use crate::{arbiters::Arbiters, services::Services};

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct WorkerCounts {
    pub configured: usize,
    /// Above `configured` while workers that are no longer wanted finish their assignments.
    pub live: usize,
    pub busy: usize,
    /// Those of other processes. The figures above leave them out.
    pub remote: usize,
    /// Assignments that wait for a worker.
    pub queued: usize,
}

/// The index of a worker's arbiter, and the worker's number.
pub(super) type Seat = (usize, usize);

#[derive(Clone)]
pub(crate) struct Workers(Addr<WorkerPool>);

impl Workers {
    pub fn start(services: Services, arbiters: Arbiters) -> Self {
        Self(Supervisor::start(|_| WorkerPool {
            services,
            arbiters,
            configured: 0,
            workers: HashMap::new(),
            idle: BTreeSet::new(),
            last_number: 0,
            queue: FairQueue::default(),
            lending: None,
            backoff: Backoff::default(),
        }))
    }

    pub fn assign(&self, assign: Assign) {
        self.0.do_send(Command::Queue(assign));
    }

    /// A busy worker that is no longer wanted finishes its assignment first.
    pub fn resize(&self, workers: usize) {
        self.0.do_send(Command::Resize(workers));
    }

    pub async fn counts(&self) -> WorkerCounts {
        let (reply, counts) = oneshot::channel();
        self.0.do_send(Command::Count(reply));
        counts.await.unwrap_or_default()
    }

    /// From now on the attempt number of each offer is sent to `post`. The caller must `tick`.
    pub fn lend(&self, post: mpsc::Sender<u64>, patience: Duration) {
        self.0.do_send(Command::Lend(Box::new(Lending::new(post, patience))));
    }

    pub fn tick(&self, broker_is_down: bool) {
        self.0.do_send(Command::Tick { broker_is_down });
    }

    pub fn meet(&self, introduction: Introduction) {
        self.0.do_send(Command::Meet(introduction));
    }

    pub fn part(&self, worker: Arc<str>) {
        self.0.do_send(Command::Part(worker));
    }

    pub async fn claim(&self, attempt: u64, worker: Arc<str>) -> Claimed {
        let (reply, claimed) = oneshot::channel();
        self.0.do_send(Command::Claim { attempt, worker, reply });
        claimed.await.unwrap_or(Claimed::Stale)
    }

    pub async fn roster(&self) -> Vec<RemoteWorker> {
        let (reply, roster) = oneshot::channel();
        self.0.do_send(Command::Roster(reply));
        roster.await.unwrap_or_default()
    }
}

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    Queue(Assign),
    Free(Seat),
    /// The worker leaves the pool, and ends when its assignment does.
    Replace(Seat),
    Resize(usize),
    Count(oneshot::Sender<WorkerCounts>),
    Lend(Box<Lending>),
    Tick {
        broker_is_down: bool,
    },
    Meet(Introduction),
    Part(Arc<str>),
    Claim {
        attempt: u64,
        worker: Arc<str>,
        reply: oneshot::Sender<Claimed>,
    },
    Vacate(Arc<str>),
    Roster(oneshot::Sender<Vec<RemoteWorker>>),
}

pub(super) struct WorkerPool {
    services: Services,
    arbiters: Arbiters,
    configured: usize,
    workers: HashMap<Seat, Addr<Worker>>,
    /// Taken in order, so that a light load stays on the thread of `Runs` and the pools, and wakes
    /// no other.
    idle: BTreeSet<Seat>,
    last_number: usize,
    queue: FairQueue<Assign>,
    lending: Option<Box<Lending>>,
    backoff: Backoff,
}

impl WorkerPool {
    fn obey(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Queue(assign) => self.queue.push(assign.ticket.run().id().root(), assign),
            Command::Free(seat) => {
                self.idle.extend(self.workers.contains_key(&seat).then_some(seat))
            }
            Command::Replace(seat) => drop(self.workers.remove(&seat)),
            Command::Resize(workers) => self.configured = workers,
            Command::Count(reply) => drop(
                reply.send(WorkerCounts {
                    configured: self.configured,
                    live: self.workers.len(),
                    busy: self.workers.len() - self.idle.len(),
                    remote: self.lending.as_deref().map_or(0, Lending::workers),
                    queued: (self.queue.iter())
                        .chain(self.lending.iter().flat_map(|lending| lending.offered()))
                        .filter(|assign| !assign.ticket.is_void())
                        .count(),
                }),
            ),
            Command::Lend(lending) => self.lending = Some(lending),
            command => self.obey_as_lender(command, ctx),
        }
        self.match_size(ctx);
        self.dispatch();
    }

    fn obey_as_lender(&mut self, command: Command, ctx: &mut Context<Self>) {
        let Some(lending) = &mut self.lending else { return };
        match command {
            Command::Tick { broker_is_down } => {
                lending.tick(&mut self.queue, self.configured > 0, broker_is_down)
            }
            Command::Meet(introduction) => lending.meet(introduction),
            Command::Part(worker) => lending.part(&worker),
            Command::Claim { attempt, worker, reply } => {
                drop(reply.send(lending.claim(attempt, worker, ctx.address())))
            }
            Command::Vacate(worker) => lending.vacate(&worker),
            Command::Roster(reply) => drop(reply.send(lending.roster())),
            _ => {}
        }
    }

    fn match_size(&mut self, ctx: &mut Context<Self>) {
        while self.workers.len() > self.configured
            && let Some(seat) = self.idle.pop_last()
        {
            self.workers.remove(&seat);
        }
        while self.workers.len() < self.configured {
            self.last_number += 1;
            let (index, arbiter) = self.arbiters.at(self.last_number);
            let seat = (index, self.last_number);
            let worker = Worker::new(seat, ctx.address(), self.services.clone());
            self.workers.insert(seat, Supervisor::start_in_arbiter(arbiter, |_| worker));
            self.idle.insert(seat);
        }
    }

    fn dispatch(&mut self) {
        while !self.idle.is_empty()
            && let Some(assign) = self.next_for_here()
        {
            if !assign.ticket.is_void()
                && let Some(worker) = self.idle.pop_first().and_then(|seat| self.workers.get(&seat))
            {
                worker.do_send(assign);
            }
        }
        if let Some(lending) = &mut self.lending {
            lending.offer(&mut self.queue);
        }
    }

    fn next_for_here(&mut self) -> Option<Assign> {
        match &mut self.lending {
            Some(lending) => lending.take(&mut self.queue, &Abilities::of(&self.services)),
            None => self.queue.take(|_| true),
        }
    }
}

impl Actor for WorkerPool {
    type Context = Context<Self>;
}

impl Supervised for WorkerPool {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.backoff.pause(ctx);
    }
}

impl Handler<Command> for WorkerPool {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        survives(self, ctx, |pool, ctx| pool.obey(command, ctx));
    }
}
