//! The `BatchActor`. It owns one batch's run, accepts `Pause` and `Resume` for it, and stops when
//! the batch ends. If the actor dies, the batch fails, and the results of its rows stay.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, ResponseFuture,
    fut::wrap_future,
};
use ghostswarm_protocol::{Batch, Budget, RunError};
use tokio::sync::{mpsc, oneshot, watch};

use super::driver::{BatchDriver, Command};
use crate::{
    agent::{AlreadyStarted, Start},
    services::Services,
    swarm::Workers,
};

const MAX_QUEUED_COMMANDS: usize = 16;

/// Pauses the batch. The reply comes once its calls in flight have ended and the pause is on disk,
/// or once the batch has ended.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Pause;

/// Ends a pause, or changes the total budget of a running batch. The reply comes once that is on
/// disk, and is false if the batch has ended meanwhile.
#[derive(Message)]
#[rtype("Result<bool, RunError>")]
pub(super) struct Resume {
    pub budget: Option<Budget>,
    pub retry_failed: bool,
}

pub(super) struct BatchActor {
    services: Services,
    workers: Workers,
    /// Commands queue here, so that the driver applies each one between two of its own steps.
    commands: mpsc::Sender<Command>,
    paused: watch::Receiver<bool>,
    /// The other ends of both channels, until `Start` hands them to the driver.
    driver_ends: Option<(mpsc::Receiver<Command>, watch::Sender<bool>)>,
    on_stopped: Box<dyn Fn() + Send>,
}

impl BatchActor {
    pub fn new(
        services: Services,
        workers: Workers,
        on_stopped: impl Fn() + Send + 'static,
    ) -> Self {
        let (commands, inbox) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let (set_paused, paused) = watch::channel(false);
        let (driver_ends, on_stopped) = (Some((inbox, set_paused)), Box::new(on_stopped));
        Self { services, workers, commands, paused, driver_ends, on_stopped }
    }

    /// Holds true while the batch is paused, and closes when the batch has ended.
    pub fn paused(&self) -> watch::Receiver<bool> {
        self.paused.clone()
    }
}

impl Actor for BatchActor {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        (self.on_stopped)();
    }
}

impl Handler<Start<Arc<Batch>>> for BatchActor {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<Arc<Batch>>, ctx: &mut Context<Self>) -> Self::Result {
        let (inbox, paused) = self.driver_ends.take().ok_or(AlreadyStarted)?;
        let driver = BatchDriver::new(
            start.work,
            self.services.clone(),
            self.workers.clone(),
            inbox,
            paused,
        );
        ctx.spawn(
            wrap_future(driver.run(start.guard)).map(|(), _, ctx: &mut Context<Self>| ctx.stop()),
        );
        Ok(())
    }
}

impl Handler<Pause> for BatchActor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Pause, _: &mut Context<Self>) -> Self::Result {
        let (commands, mut paused) = (self.commands.clone(), self.paused());
        Box::pin(async move {
            // Both fail only if the batch has ended, and then there is nothing to pause.
            let _ = commands.send(Command::Pause).await;
            let _ = paused.wait_for(|paused| *paused).await;
        })
    }
}

impl Handler<Resume> for BatchActor {
    type Result = ResponseFuture<Result<bool, RunError>>;

    fn handle(
        &mut self,
        Resume { budget, retry_failed }: Resume,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let (commands, (reply, resumed)) = (self.commands.clone(), oneshot::channel());
        Box::pin(async move {
            let _ = commands.send(Command::Resume { budget, retry_failed, reply }).await;
            resumed.await.map_or(Ok(false), |resumed| resumed.map(|()| true))
        })
    }
}
