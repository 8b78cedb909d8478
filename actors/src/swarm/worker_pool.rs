//! The `WorkerPool` actor. It owns the workers and the queue of assignments, in which jobs take
//! turns.
//!
//! If it panics, it restarts with both. An assignment that it held at that moment fails.

use std::collections::{BTreeSet, HashMap};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised, Supervisor};
use serde::Serialize;
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::worker::{Assign, Worker};
use crate::{
    agent::Kit,
    arbiters::Arbiters,
    fair::FairQueue,
    protocol::Assignment,
    run::Ticket,
    supervise::{Backoff, survives},
};

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct WorkerCounts {
    pub configured: usize,
    /// Above `configured` while workers that are no longer wanted finish their assignments.
    pub live: usize,
    pub busy: usize,
    /// Assignments that wait for a worker.
    pub queued: usize,
}

/// The index of a worker's arbiter, and the worker's number.
pub(super) type Seat = (usize, usize);

#[derive(Clone)]
pub(crate) struct Workers(Addr<WorkerPool>);

impl Workers {
    pub fn start(kit: Kit, arbiters: Arbiters) -> Self {
        Self(Supervisor::start(|_| WorkerPool {
            kit,
            arbiters,
            configured: 0,
            workers: HashMap::new(),
            idle: BTreeSet::new(),
            last_number: 0,
            queue: FairQueue::default(),
            backoff: Backoff::default(),
        }))
    }

    pub fn assign(&self, ticket: Ticket, assignment: Assignment) {
        self.0.do_send(Command::Queue(Assign { ticket, assignment }));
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
}

pub(super) struct WorkerPool {
    kit: Kit,
    arbiters: Arbiters,
    configured: usize,
    workers: HashMap<Seat, Addr<Worker>>,
    /// Taken in order, so that a light load stays on the thread of `Runs` and the pools, and wakes
    /// no other.
    idle: BTreeSet<Seat>,
    last_number: usize,
    queue: FairQueue<Assign>,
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
            Command::Count(reply) => drop(reply.send(WorkerCounts {
                configured: self.configured,
                live: self.workers.len(),
                busy: self.workers.len() - self.idle.len(),
                queued: self.queue.iter().filter(|assign| !assign.ticket.is_void()).count(),
            })),
        }
        self.match_size(ctx);
        self.dispatch();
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
            let worker = Worker::new(seat, ctx.address(), self.kit.clone());
            self.workers.insert(seat, Supervisor::start_in_arbiter(arbiter, |_| worker));
            self.idle.insert(seat);
        }
    }

    fn dispatch(&mut self) {
        while !self.idle.is_empty()
            && let Some(assign) = self.queue.take(|_| true)
        {
            if !assign.ticket.is_void()
                && let Some(worker) = self.idle.pop_first().and_then(|seat| self.workers.get(&seat))
            {
                worker.do_send(assign);
            }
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
