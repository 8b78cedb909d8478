//! The `Scheduler` actor. It owns only the timer, and all other state is in the database. After a
//! panic or an error in a tick, it waits briefly and tries again.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, fut::wrap_future};
use chrono::Utc;
use futures_util::{FutureExt, future::OptionFuture};
use ghostswarm_protocol::{RunError, RunId};
use tokio::time::sleep;

use super::firing::{ScheduleRunner, Wakeups};

/// The scheduler wakes at least this often, because timers do not follow the wall clock when it is
/// set or the machine is suspended.
const MAX_SLEEP: Duration = Duration::from_secs(30);
const DELAY_AFTER_ERROR: Duration = Duration::from_secs(2);

pub(super) struct Scheduler {
    runner: Arc<ScheduleRunner>,
    /// The runs that will wake the scheduler when they end.
    watched: HashSet<RunId>,
}

#[derive(Message)]
#[rtype("()")]
struct Tick;

impl Actor for Scheduler {
    type Context = Context<Self>;
}

impl Scheduler {
    pub fn launch(runner: Arc<ScheduleRunner>) {
        Self { runner, watched: HashSet::new() }.start().do_send(Tick);
    }

    /// Watches the running firings, and returns how long to sleep unless a change comes first.
    /// `None` means that no schedule is due at any time.
    fn next_delay(&mut self, wakeups: Result<Wakeups, RunError>) -> Option<Duration> {
        let Wakeups { next_at, running } = match wakeups {
            Ok(wakeups) => wakeups,
            Err(error) => {
                tracing::warn!("a schedule could not fire, and is tried again: {error}");
                return Some(DELAY_AFTER_ERROR);
            }
        };
        for run in running.iter().filter(|run| !self.watched.contains(*run)) {
            let (runner, run) = (self.runner.clone(), run.clone());
            actix::spawn(async move {
                runner.runs.until_unloaded(&run).await;
                runner.changed.notify_one();
            });
        }
        self.watched = running.into_iter().collect();
        next_at.map(|time| (time - Utc::now()).to_std().unwrap_or_default().min(MAX_SLEEP))
    }
}

impl Handler<Tick> for Scheduler {
    type Result = ();

    fn handle(&mut self, _: Tick, ctx: &mut Context<Self>) {
        let runner = self.runner.clone();
        let tick = AssertUnwindSafe(async move { runner.tick(Utc::now()).await }).catch_unwind();
        let wait = wrap_future(tick).then(|wakeups, scheduler: &mut Self, _| {
            let wakeups =
                wakeups.unwrap_or_else(|_| Err(RunError::internal("the scheduler panicked")));
            let (delay, runner) = (scheduler.next_delay(wakeups), scheduler.runner.clone());
            wrap_future(async move {
                tokio::select! {
                    Some(()) = OptionFuture::from(delay.map(sleep)) => {}
                    () = runner.changed.notified() => {}
                }
            })
        });
        ctx.spawn(wait.map(|(), _, ctx: &mut Context<Self>| ctx.notify(Tick)));
    }
}
