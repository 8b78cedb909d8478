//! Counts the actors that each own one run (an `Agent`, a `Coordinator` or a `GoalActor`), for the
//! `run_actors` metric.

use std::sync::atomic::{AtomicUsize, Ordering};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, fut::wrap_future};

static ALIVE: AtomicUsize = AtomicUsize::new(0);

/// Returns how many actors of this process own a run, or still clean up after one.
pub fn run_actors() -> usize {
    ALIVE.load(Ordering::Relaxed)
}

/// An actor keeps this as a field, and so is counted until it is dropped.
pub struct RunActorGuard(());

impl RunActorGuard {
    /// Makes the actor run `work`, and stop when `work` ends.
    pub fn of<A: Actor<Context = Context<A>>>(
        work: impl Future + 'static,
        ctx: &mut Context<A>,
    ) -> Self {
        ctx.spawn(wrap_future(work).map(|_, _, ctx: &mut Context<A>| ctx.stop()));
        ALIVE.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for RunActorGuard {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, Ordering::Relaxed);
    }
}
