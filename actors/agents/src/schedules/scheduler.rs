//! The `Scheduler` actor. It owns the timer; all else is in the database. After a panic or an
//! error it pauses, and looks again.

use std::{collections::HashSet, panic::AssertUnwindSafe, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, fut::wrap_future};
use chrono::Utc;
use futures_util::{FutureExt, future::OptionFuture};
use ghostswarm_protocol::{RunError, RunId};
use tokio::time::sleep;

use super::{Schedules, firing::Outlook};

/// Timers do not follow the wall clock when that is set, or the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

pub(super) struct Scheduler {
    schedules: Schedules,
    /// The runs whose ends will wake it.
    watched: HashSet<RunId>,
}

#[derive(Message)]
#[rtype("()")]
struct Tick;

impl Actor for Scheduler {
    type Context = Context<Self>;
}

impl Scheduler {
    pub fn launch(schedules: Schedules) {
        Self { schedules, watched: HashSet::new() }.start().do_send(Tick);
    }

    /// How long to sleep, unless something changes first.
    fn plan(&mut self, outlook: Result<Outlook, RunError>) -> Option<Duration> {
        let Outlook { next_at, running } = match outlook {
            Ok(outlook) => outlook,
            Err(error) => {
                tracing::warn!("a schedule could not fire, and is tried again: {error}");
                return Some(PAUSE_AFTER_ERROR);
            }
        };
        for run in running.iter().filter(|run| !self.watched.contains(*run)) {
            let (schedules, run) = (self.schedules.clone(), run.clone());
            actix::spawn(async move {
                schedules.0.runs.until_gone(&run).await;
                schedules.0.changed.notify_one();
            });
        }
        self.watched = running.into_iter().collect();
        next_at.map(|time| (time - Utc::now()).to_std().unwrap_or_default().min(LONGEST_SLEEP))
    }
}

impl Handler<Tick> for Scheduler {
    type Result = ();

    fn handle(&mut self, _: Tick, ctx: &mut Context<Self>) {
        let schedules = self.schedules.clone();
        let tick = AssertUnwindSafe(async move { schedules.tick(Utc::now()).await }).catch_unwind();
        let rest = wrap_future(tick).then(|outlook, scheduler: &mut Self, _| {
            let outlook =
                outlook.unwrap_or_else(|_| Err(RunError::internal("the scheduler panicked")));
            let (pause, schedules) = (scheduler.plan(outlook), scheduler.schedules.clone());
            wrap_future(async move {
                tokio::select! {
                    Some(()) = OptionFuture::from(pause.map(sleep)) => {}
                    () = schedules.0.changed.notified() => {}
                }
            })
        });
        ctx.spawn(rest.map(|(), _, ctx: &mut Context<Self>| ctx.notify(Tick)));
    }
}
