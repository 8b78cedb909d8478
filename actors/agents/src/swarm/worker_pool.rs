//! The `WorkerPool` actor. It owns the workers and the queue of assignments, in which jobs take
//! turns. It offers to remote workers whatever its own cannot take at once.
//!
//! If it panics, it restarts with its workers and its queue intact. Only an assignment that it was
//! handling at that moment fails.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised, Supervisor};
use ghostswarm_runs::{
    fair::FairQueue,
    supervise::{Backoff, catch_panic},
};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use utoipa::ToSchema;

use super::{
    assign::Assign,
    remote_workers::{ClaimResult, RemoteWorker, RemoteWorkers, SlotReleased, WorkerInfo},
    requirements::Capabilities,
    worker::{Worker, WorkerId, WorkerStatus},
};
use crate::{arbiters::Arbiters, services::Services};

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct WorkerCounts {
    pub configured: usize,
    /// The workers that exist. This exceeds `configured` while workers that are no longer wanted
    /// finish their assignments.
    pub live: usize,
    pub busy: usize,
    /// The workers of other processes. The other figures leave them out.
    pub remote: usize,
    /// Assignments that wait for a worker.
    pub queued: usize,
}

/// The handle of the `WorkerPool` actor.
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
            remote: None,
            backoff: Backoff::default(),
        }))
    }

    pub fn assign(&self, assign: Assign) {
        self.0.do_send(Command::Queue(assign));
    }

    /// Sets the number of workers. A busy worker that is no longer wanted finishes its assignment
    /// first.
    pub fn resize(&self, workers: usize) {
        self.0.do_send(Command::Resize(workers));
    }

    pub async fn counts(&self) -> WorkerCounts {
        let (reply, counts) = oneshot::channel();
        self.0.do_send(Command::Count(reply));
        counts.await.unwrap_or_default()
    }

    /// Starts to offer assignments to remote workers. The attempt number of each offer is sent to
    /// `announce`. The caller must then call `tick` regularly.
    pub fn enable_remote_workers(&self, announce: mpsc::Sender<u64>, timeout: Duration) {
        self.0.do_send(Command::EnableRemote(Box::new(RemoteWorkers::new(announce, timeout))));
    }

    pub fn tick(&self, broker_is_down: bool) {
        self.0.do_send(Command::Tick { broker_is_down });
    }

    pub fn register_remote(&self, info: WorkerInfo) {
        self.0.do_send(Command::Register(info));
    }

    pub fn unregister_remote(&self, worker: Arc<str>) {
        self.0.do_send(Command::Unregister(worker));
    }

    pub async fn claim(&self, attempt: u64, worker: Arc<str>) -> ClaimResult {
        let (reply, claimed) = oneshot::channel();
        self.0.do_send(Command::Claim { attempt, worker, reply });
        claimed.await.unwrap_or(ClaimResult::Stale)
    }

    pub async fn remote_workers(&self) -> Vec<RemoteWorker> {
        let (reply, list) = oneshot::channel();
        self.0.do_send(Command::ListRemote(reply));
        list.await.unwrap_or_default()
    }
}

#[derive(Message)]
#[rtype("()")]
#[expect(
    clippy::large_enum_variant,
    reason = "`Queue` is the usual message, so a box would save nothing"
)]
enum Command {
    Queue(Assign),
    Status(WorkerStatus),
    Resize(usize),
    Count(oneshot::Sender<WorkerCounts>),
    EnableRemote(Box<RemoteWorkers>),
    Tick { broker_is_down: bool },
    Register(WorkerInfo),
    Unregister(Arc<str>),
    Claim { attempt: u64, worker: Arc<str>, reply: oneshot::Sender<ClaimResult> },
    ReleaseSlot(Arc<str>),
    ListRemote(oneshot::Sender<Vec<RemoteWorker>>),
}

struct WorkerPool {
    services: Services,
    arbiters: Arbiters,
    configured: usize,
    workers: HashMap<WorkerId, Addr<Worker>>,
    /// The idle workers. They are taken in order, so that a light load stays on the thread that
    /// `Runs` and the model pools use, and wakes no other thread.
    idle: BTreeSet<WorkerId>,
    last_number: usize,
    queue: FairQueue<Assign>,
    remote: Option<Box<RemoteWorkers>>,
    backoff: Backoff,
}

impl WorkerPool {
    fn on_command(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Queue(assign) => self.queue.push(assign.guard.run().id().root(), assign),
            Command::Status(WorkerStatus::Idle(id)) => {
                self.idle.extend(self.workers.contains_key(&id).then_some(id))
            }
            Command::Status(WorkerStatus::Leaving(id)) => drop(self.workers.remove(&id)),
            Command::Resize(workers) => self.configured = workers,
            Command::Count(reply) => drop(
                reply.send(WorkerCounts {
                    configured: self.configured,
                    live: self.workers.len(),
                    busy: self.workers.len() - self.idle.len(),
                    remote: self.remote.as_deref().map_or(0, RemoteWorkers::workers),
                    queued: (self.queue.iter())
                        .chain(self.remote.iter().flat_map(|remote| remote.offered()))
                        .filter(|assign| !assign.guard.is_cancelled())
                        .count(),
                }),
            ),
            Command::EnableRemote(remote) => self.remote = Some(remote),
            command => self.on_remote_command(command, ctx),
        }
        self.match_size(ctx);
        self.dispatch();
    }

    fn on_remote_command(&mut self, command: Command, ctx: &mut Context<Self>) {
        let Some(remote) = &mut self.remote else { return };
        match command {
            Command::Tick { broker_is_down } => {
                remote.tick(&mut self.queue, self.configured > 0, broker_is_down)
            }
            Command::Register(info) => remote.register(info),
            Command::Unregister(worker) => remote.unregister(&worker),
            Command::Claim { attempt, worker, reply } => {
                drop(reply.send(remote.claim(attempt, worker, ctx.address().recipient())))
            }
            Command::ReleaseSlot(worker) => remote.release_slot(&worker),
            Command::ListRemote(reply) => drop(reply.send(remote.list())),
            _ => {}
        }
    }

    fn match_size(&mut self, ctx: &mut Context<Self>) {
        while self.workers.len() > self.configured
            && let Some(id) = self.idle.pop_last()
        {
            self.workers.remove(&id);
        }
        while self.workers.len() < self.configured {
            self.last_number += 1;
            let (index, arbiter) = self.arbiters.at(self.last_number);
            let id = (index, self.last_number);
            let worker = Worker::new(id, ctx.address().recipient(), self.services.clone());
            self.workers.insert(id, Supervisor::start_in_arbiter(arbiter, |_| worker));
            self.idle.insert(id);
        }
    }

    fn dispatch(&mut self) {
        while !self.idle.is_empty()
            && let Some(assign) = self.next_local()
        {
            if !assign.guard.is_cancelled()
                && let Some(worker) = self.idle.pop_first().and_then(|id| self.workers.get(&id))
            {
                worker.do_send(assign);
            }
        }
        if let Some(remote) = &mut self.remote {
            remote.offer(&mut self.queue);
        }
    }

    fn next_local(&mut self) -> Option<Assign> {
        match &mut self.remote {
            Some(remote) => remote.take(&mut self.queue, &Capabilities::of(&self.services)),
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
        catch_panic(self, ctx, |pool, ctx| pool.on_command(command, ctx));
    }
}

impl Handler<WorkerStatus> for WorkerPool {
    type Result = ();

    fn handle(&mut self, status: WorkerStatus, ctx: &mut Context<Self>) {
        self.handle(Command::Status(status), ctx);
    }
}

impl Handler<SlotReleased> for WorkerPool {
    type Result = ();

    fn handle(&mut self, SlotReleased(worker): SlotReleased, ctx: &mut Context<Self>) {
        self.handle(Command::ReleaseSlot(worker), ctx);
    }
}
