//! The `SandboxPool` actor. It owns the containers, the calls that wait for one, and what is known
//! of the engine. It hands out leases; code, files and output do not pass through it.
//!
//! If it panics, it restarts with its containers and without its queue, and those who waited ask
//! again.

use std::{sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle, Supervised};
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
    probe::Probe,
    queue::{Lease, Queue, Waiter},
    slots::{Slot, Slots},
    workspace::WorkspaceId,
};
use crate::supervise::{Backoff, survives};

/// One failed start may be bad luck. After this many in a row, the sandbox counts as down.
const FAILED_STARTS_TO_GIVE_UP: u32 = 2;
const PAUSE_PER_FAILED_START: Duration = Duration::from_secs(2);
const LONGEST_START_PAUSE: Duration = Duration::from_secs(60);
/// Keeps an engine that answers some requests and drops others from being asked in a tight loop.
const PAUSE_AFTER_LOSS: Duration = Duration::from_millis(500);

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    Acquire(Waiter),
    /// With the container, if it can be used again.
    Release(String, Option<Box<Container>>),
    Started(String, Result<Box<Container>, EngineError>),
    Removed(String, Result<(), EngineError>),
    /// What the probe with this number found. `Ready` is its last word.
    Probed(u64, Health),
    /// Time has passed, or a container has died.
    Arrange,
    Dismiss(WorkspaceId),
    Configure(SandboxSettings),
    Report(oneshot::Sender<SandboxStatus>),
    /// The sender is dropped once the last container is gone.
    ShutDown(oneshot::Sender<()>),
}

pub(super) struct SandboxPool {
    engine: Arc<dyn ContainerEngine>,
    settings: Arc<SandboxSettings>,
    spec: Arc<ContainerSpec>,
    health: watch::Sender<Health>,
    slots: Slots,
    queue: Queue,
    /// While there is one, no container is started.
    probe: Option<JoinHandle<()>>,
    probe_number: u64,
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
            failed_starts: 0,
            reaper: None,
            awaiting_shutdown: Vec::new(),
            backoff: Backoff::default(),
        }
    }

    fn obey(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Acquire(waiter) => self.queue.push(waiter),
            Command::Release(name, container) => match (self.slots.get(&name), container) {
                (Some(Slot::Leased), Some(container)) => self.free(container),
                (Some(Slot::Leased), None) => self.remove(name, ctx),
                _ => {}
            },
            Command::Started(_, Ok(container)) => self.welcome(container),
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
            Command::Probed(number, found) if number == self.probe_number => self.probed(found),
            Command::Probed(..) | Command::Arrange => {}
            Command::Dismiss(id) => self.remove_where(ctx, |slot| {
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
        self.arrange(ctx);
    }

    /// Brings the containers into line with the settings and the waiting calls.
    fn arrange(&mut self, ctx: &mut Context<Self>) {
        let (on, spec, settings) = (self.is_on(), self.spec.clone(), self.settings.clone());
        self.remove_where(ctx, |slot| {
            let Slot::Free { container, since } = slot else { return false };
            let expired = container.serves.is_some() && since.elapsed() >= settings.idle_after;
            !on || expired || !container.link.is_open() || container.spec != spec
        });
        if let Some(why) = self.health.borrow().refusal() {
            self.queue.refuse_all(|| SandboxError::Unavailable(why.clone()));
        }
        let places = settings.max_containers.saturating_sub(self.slots.census().leased);
        let unserved = self.queue.serve(places, |workspace| {
            Some(Lease::new(self.slots.lease(workspace)?, settings.clone(), ctx.address()))
        });
        while let Some(name) = self.slots.surplus(&settings, unserved) {
            self.remove(name, ctx);
        }
        if on && self.probe.is_none() {
            // After failed starts, only a start that works shows that the trouble is over.
            let wanted = (unserved + settings.warm).max(usize::from(self.failed_starts > 0));
            for _ in 0..self.slots.shortfall(wanted, settings.max_containers) {
                self.start_container(ctx);
            }
        }
        self.wake_for_reaping(ctx);
        if self.slots.census().total == 0 {
            self.awaiting_shutdown.clear();
        }
    }

    fn wake_for_reaping(&mut self, ctx: &mut Context<Self>) {
        if let Some(reaper) = self.reaper.take() {
            ctx.cancel_future(reaper);
        }
        self.reaper = self.slots.longest_idle_since().map(|since| {
            let left = self.settings.idle_after.saturating_sub(since.elapsed());
            ctx.notify_later(Command::Arrange, left)
        });
    }

    fn start_container(&mut self, ctx: &mut Context<Self>) {
        let name = Container::fresh_name();
        self.slots.set(&name, Slot::Starting);
        let (engine, spec, pool) = (self.engine.clone(), self.spec.clone(), ctx.address());
        actix::spawn(async move {
            let started = Container::start(&*engine, &name, spec).await;
            let death = started.as_ref().ok().map(|container| container.link.closed());
            pool.do_send(Command::Started(name, started));
            if let Some(death) = death {
                death.await;
                pool.do_send(Command::Arrange);
            }
        });
    }

    fn welcome(&mut self, container: Box<Container>) {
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
                // Someone may have deleted the image.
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
            image: self.spec.image.clone(),
            in_use: self.slots.names(|slot| !matches!(slot, Slot::Removing)),
        };
        let (number, pool) = (self.probe_number, ctx.address());
        let report = move |found| pool.do_send(Command::Probed(number, found));
        self.probe = Some(actix::spawn(async move {
            sleep(after).await;
            probe.until_fit(&report).await;
            report(Health::Ready);
        }));
    }

    fn stop_probe(&mut self) {
        self.probe_number += 1;
        if let Some(probe) = self.probe.take() {
            probe.abort();
        }
    }

    fn probed(&mut self, found: Health) {
        if found == Health::Ready {
            self.probe = None;
        }
        if found != Health::Ready || self.failed_starts < FAILED_STARTS_TO_GIVE_UP {
            self.publish(found);
        }
    }

    fn configure(&mut self, settings: SandboxSettings, ctx: &mut Context<Self>) {
        if *self.health.borrow() == Health::Closed || settings == *self.settings {
            return;
        }
        let anew =
            (settings.enabled, &settings.image) != (self.settings.enabled, &self.settings.image);
        self.spec = Arc::new(settings.spec(&self.spec.instance));
        self.settings = Arc::new(settings);
        if anew || self.failed_starts > 0 {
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
        let census = self.slots.census();
        SandboxStatus {
            containers: census.total,
            warm: census.warm,
            idle: census.idle,
            busy: census.leased,
            waiting: self.queue.len(),
            ..self.health.borrow().status(&self.settings)
        }
    }
}

impl Actor for SandboxPool {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // This is called after a restart too.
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
        survives(self, ctx, |pool, ctx| pool.obey(command, ctx));
    }
}
