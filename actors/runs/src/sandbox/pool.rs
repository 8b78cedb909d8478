//! The `SandboxPool` actor. It owns the containers, the calls that wait for one, and the engine's
//! health. It hands out leases, and code, files and output do not pass through it.
//!
//! If it panics, it restarts with its containers and an empty queue, and the callers who waited ask
//! again.

use std::{sync::Arc, time::Duration};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, Supervised};
use ghostswarm_protocol::ports::{ContainerEngine, ContainerSpec, EngineError};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    SandboxError, SandboxSettings, SandboxStatus,
    container::Container,
    health::Health,
    image::BASE_IMAGE,
    probe::Probe,
    queue::{Queue, Waiter},
    slots::{Slot, Slots},
    workspace::WorkspaceId,
};
use crate::supervise::{Backoff, catch_panic};

/// One failed start may be bad luck. After this many in a row, the sandbox counts as down.
const FAILED_STARTS_TO_GIVE_UP: u32 = 2;
const PAUSE_PER_FAILED_START: Duration = Duration::from_secs(2);
const LONGEST_START_PAUSE: Duration = Duration::from_secs(60);
/// This delay prevents a tight loop against an engine that answers some requests and drops others.
const PAUSE_AFTER_LOSS: Duration = Duration::from_millis(500);

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    Acquire(Waiter<ContainerLease>),
    /// Ends the named container's lease. The container is included if it can be used again.
    Release(String, Option<Box<Container>>),
    Started(String, Result<Box<Container>, EngineError>),
    Removed(String, Result<(), EngineError>),
    /// Reports what the probe with this number found.
    Probed(u64, Health),
    /// The probe with this number has ended, and gives the reason if the base image must be used.
    ProbeEnded(u64, Option<String>),
    /// An idle container may have expired, or a container has died.
    Reconcile,
    RemoveIdle(WorkspaceId),
    Configure(SandboxSettings),
    Report(oneshot::Sender<SandboxStatus>),
    /// The sender is dropped once the last container is gone.
    ShutDown(oneshot::Sender<()>),
}

/// The exclusive use of a container. Dropping the lease without `give_back` removes the container,
/// which kills the processes of a cancelled call.
pub(super) struct ContainerLease {
    pub container: Box<Container>,
    pub settings: Arc<SandboxSettings>,
    slot: SlotGuard,
}

struct SlotGuard {
    name: String,
    returned: Option<Box<Container>>,
    pool: Addr<SandboxPool>,
}

impl ContainerLease {
    fn new(
        container: Box<Container>,
        settings: Arc<SandboxSettings>,
        pool: Addr<SandboxPool>,
    ) -> Self {
        let slot = SlotGuard { name: container.name.clone(), returned: None, pool };
        Self { container, settings, slot }
    }

    pub fn give_back(self) {
        let Self { container, mut slot, .. } = self;
        slot.returned = Some(container);
        drop(slot);
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.pool.do_send(Command::Release(std::mem::take(&mut self.name), self.returned.take()));
    }
}

pub(super) struct SandboxPool {
    engine: Arc<dyn ContainerEngine>,
    settings: Arc<SandboxSettings>,
    spec: Arc<ContainerSpec>,
    health: watch::Sender<Health>,
    slots: Slots,
    queue: Queue<ContainerLease>,
    /// The task that checks the engine. While it runs, no container is started.
    probe: Option<JoinHandle<()>>,
    probe_number: u64,
    /// Why the default image could not be built. Code then runs in its base image.
    build_failure: Option<String>,
    failed_starts: u32,
    reaper: Option<SpawnHandle>,
    awaiting_shutdown: Vec<oneshot::Sender<()>>,
    backoff: Backoff,
}

impl SandboxPool {
    pub fn new(
        engine: Arc<dyn ContainerEngine>,
        instance: &str,
        settings: SandboxSettings,
        health: watch::Sender<Health>,
    ) -> Self {
        Self {
            engine,
            spec: Arc::new(settings.spec(instance)),
            settings: Arc::new(settings),
            health,
            slots: Slots::default(),
            queue: Queue::default(),
            probe: None,
            probe_number: 0,
            build_failure: None,
            failed_starts: 0,
            reaper: None,
            awaiting_shutdown: Vec::new(),
            backoff: Backoff::default(),
        }
    }

    fn handle_command(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Acquire(waiter) => self.queue.push(waiter),
            Command::Release(name, container) => match (self.slots.get(&name), container) {
                (Some(Slot::Leased), Some(container)) => self.free(container),
                (Some(Slot::Leased), None) => self.remove(name, ctx),
                _ => {}
            },
            Command::Started(_, Ok(container)) => self.on_started(container),
            Command::Started(name, Err(error)) => {
                self.remove(name, ctx);
                self.start_failed(error, ctx);
            }
            Command::Removed(name, outcome) => {
                self.slots.forget(&name);
                match outcome {
                    Ok(()) => {}
                    Err(EngineError::Unreachable(why)) => self.engine_lost(why, ctx),
                    Err(EngineError::Refused(why)) => {
                        tracing::warn!(name, why, "a container could not be removed");
                    }
                }
            }
            Command::Probed(number, found) if number == self.probe_number => self.publish(found),
            Command::ProbeEnded(number, build_failure) if number == self.probe_number => {
                self.on_probe_ended(build_failure);
            }
            Command::Probed(..) | Command::ProbeEnded(..) | Command::Reconcile => {}
            Command::RemoveIdle(id) => self.remove_where(ctx, |slot| {
                matches!(slot, Slot::Free { container, .. } if container.serves.as_ref() == Some(&id))
            }),
            Command::Configure(settings) => self.configure(settings, ctx),
            Command::Report(reply) => drop(reply.send(self.status())),
            Command::ShutDown(reply) => {
                self.stop_probe();
                self.publish(Health::Closed);
                self.awaiting_shutdown.push(reply);
                self.remove_where(ctx, |slot| matches!(slot, Slot::Leased));
            }
        }
        self.reconcile(ctx);
    }

    /// Brings the containers into line with the settings and the waiting calls.
    fn reconcile(&mut self, ctx: &mut Context<Self>) {
        let (on, spec, settings) = (self.is_on(), self.spec.clone(), self.settings.clone());
        self.remove_where(ctx, |slot| {
            let Slot::Free { container, since } = slot else {
                return false;
            };
            let expired = container.serves.is_some() && since.elapsed() >= settings.idle_after;
            !on || expired || !container.connection.is_open() || container.spec != spec
        });
        if let Some(why) = self.health.borrow().refusal() {
            self.queue.refuse_all(|| SandboxError::Unavailable(why.clone()));
        }
        let capacity = settings.max_containers.saturating_sub(self.slots.counts().leased);
        let unserved = self.queue.serve(capacity, |workspace| {
            Some(ContainerLease::new(self.slots.lease(workspace)?, settings.clone(), ctx.address()))
        });
        while let Some(name) = self.slots.surplus(&settings, unserved) {
            self.remove(name, ctx);
        }
        if on && self.probe.is_none() {
            // After failed starts, start at least one container: only a success shows that the
            // fault is gone.
            let wanted = (unserved + settings.warm).max(usize::from(self.failed_starts > 0));
            for _ in 0..self.slots.shortfall(wanted, settings.max_containers) {
                self.start_container(ctx);
            }
        }
        self.wake_for_reaping(ctx);
        if self.slots.counts().total == 0 {
            self.awaiting_shutdown.clear();
        }
    }

    fn wake_for_reaping(&mut self, ctx: &mut Context<Self>) {
        if let Some(reaper) = self.reaper.take() {
            ctx.cancel_future(reaper);
        }
        self.reaper = self.slots.longest_idle_since().map(|since| {
            let left = self.settings.idle_after.saturating_sub(since.elapsed());
            ctx.notify_later(Command::Reconcile, left)
        });
    }

    fn start_container(&mut self, ctx: &mut Context<Self>) {
        let name = Container::fresh_name();
        self.slots.set(&name, Slot::Starting);
        let (engine, spec, pool) = (self.engine.clone(), self.spec.clone(), ctx.address());
        actix::spawn(async move {
            let started = Container::start(&*engine, &name, spec).await;
            let stopped = started.as_ref().ok().map(|container| container.connection.closed());
            pool.do_send(Command::Started(name, started));
            if let Some(stopped) = stopped {
                stopped.await;
                pool.do_send(Command::Reconcile);
            }
        });
    }

    fn on_started(&mut self, container: Box<Container>) {
        if self.is_on() && self.probe.is_none() && container.spec == self.spec {
            self.failed_starts = 0;
            self.publish(Health::Ready);
        }
        self.free(container);
    }

    fn free(&mut self, container: Box<Container>) {
        self.slots.set(&container.name.clone(), Slot::Free { container, since: Instant::now() });
    }

    fn remove_where(&mut self, ctx: &mut Context<Self>, unwanted: impl FnMut(&Slot) -> bool) {
        for name in self.slots.names(unwanted) {
            self.remove(name, ctx);
        }
    }

    fn remove(&mut self, name: String, ctx: &mut Context<Self>) {
        self.slots.set(&name, Slot::Removing);
        let (engine, pool) = (self.engine.clone(), ctx.address());
        actix::spawn(async move {
            let outcome = engine.remove(&name).await;
            pool.do_send(Command::Removed(name, outcome));
        });
    }

    fn start_failed(&mut self, error: EngineError, ctx: &mut Context<Self>) {
        match error {
            EngineError::Unreachable(why) => self.engine_lost(why, ctx),
            EngineError::Refused(_) if !self.is_on() || self.probe.is_some() => {}
            EngineError::Refused(why) => {
                let pause = (PAUSE_PER_FAILED_START * self.failed_starts).min(LONGEST_START_PAUSE);
                self.failed_starts += 1;
                if self.failed_starts >= FAILED_STARTS_TO_GIVE_UP {
                    self.publish(Health::Down(format!(
                        "containers of {} do not start: {why}. The image needs python3 (3.9 or \
                         later), and the engine must allow the limits in `[sandbox]`",
                        self.spec.image
                    )));
                }
                // Probe again, because the cause may be that someone deleted the image.
                self.start_probe(pause, ctx);
            }
        }
    }

    fn engine_lost(&mut self, why: String, ctx: &mut Context<Self>) {
        if self.is_on() {
            self.publish(Health::Down(why));
            self.start_probe(PAUSE_AFTER_LOSS, ctx);
        }
    }

    fn start_probe(&mut self, after: Duration, ctx: &mut Context<Self>) {
        self.stop_probe();
        let probe = Probe {
            engine: self.engine.clone(),
            instance: self.spec.instance.clone(),
            image: self.settings.image.clone(),
            in_use: self.slots.names(|slot| !matches!(slot, Slot::Removing)),
        };
        let (number, pool) = (self.probe_number, ctx.address());
        self.probe = Some(actix::spawn(async move {
            sleep(after).await;
            let report = |found| pool.do_send(Command::Probed(number, found));
            pool.do_send(Command::ProbeEnded(number, probe.until_ready(report).await));
        }));
    }

    fn stop_probe(&mut self) {
        self.probe_number += 1;
        if let Some(probe) = self.probe.take() {
            probe.abort();
        }
    }

    fn on_probe_ended(&mut self, build_failure: Option<String>) {
        if let Some(why) = &build_failure {
            tracing::warn!("{why}");
        }
        (self.probe, self.build_failure) = (None, build_failure);
        self.update_spec();
        if self.failed_starts < FAILED_STARTS_TO_GIVE_UP {
            self.publish(Health::Ready);
        }
    }

    fn update_spec(&mut self) {
        let mut spec = self.settings.spec(&self.spec.instance);
        if self.build_failure.is_some() {
            spec.image = BASE_IMAGE.into();
        }
        self.spec = Arc::new(spec);
    }

    fn configure(&mut self, settings: SandboxSettings, ctx: &mut Context<Self>) {
        if *self.health.borrow() == Health::Closed || settings == *self.settings {
            return;
        }
        let needs_probe =
            (settings.enabled, &settings.image) != (self.settings.enabled, &self.settings.image);
        self.settings = Arc::new(settings);
        self.build_failure.take_if(|_| needs_probe);
        self.update_spec();
        if needs_probe || self.failed_starts > 0 {
            self.begin(ctx);
        }
    }

    fn begin(&mut self, ctx: &mut Context<Self>) {
        self.failed_starts = 0;
        self.stop_probe();
        self.publish(Health::at_start(self.settings.enabled));
        if self.settings.enabled {
            self.start_probe(Duration::ZERO, ctx);
        }
    }

    fn is_on(&self) -> bool {
        !matches!(*self.health.borrow(), Health::Off | Health::Closed)
    }

    fn publish(&self, health: Health) {
        let before = self.health.send_replace(health.clone());
        match health {
            _ if health == before => {}
            Health::Down(why) => tracing::warn!(why, "code cannot run"),
            Health::Ready => tracing::info!(image = self.spec.image, "the sandbox is ready"),
            _ => {}
        }
    }

    fn status(&self) -> SandboxStatus {
        let counts = self.slots.counts();
        SandboxStatus {
            image: self.spec.image.clone(),
            warning: self.build_failure.clone(),
            containers: counts.total,
            warm: counts.warm,
            idle: counts.idle,
            busy: counts.leased,
            waiting: self.queue.len(),
            ..self.health.borrow().status(&self.settings)
        }
    }
}

impl Actor for SandboxPool {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // Actix calls `started` after a restart too, when the engine is already known.
        if self.probe_number == 0 {
            self.begin(ctx);
        }
    }
}

impl Supervised for SandboxPool {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        (self.queue, self.reaper) = Default::default();
        self.backoff.pause(ctx);
    }
}

impl Handler<Command> for SandboxPool {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        catch_panic(self, ctx, |pool, ctx| pool.handle_command(command, ctx));
    }
}
