//! Restarting long-lived actors after a panic, with back-off.
//!
//! actix's `Supervisor` restarts an actor that stops, but not one that panics, and never waits.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Supervised};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// After this long without a restart, the next pause is the shortest again.
const RESET_AFTER: Duration = Duration::from_secs(60);

/// Runs a handler. If the handler panics, this returns `false` and stops the actor, so that its
/// supervisor restarts it with the same state and address.
pub fn catch_panic<A: Actor<Context = Context<A>>>(
    actor: &mut A,
    ctx: &mut Context<A>,
    handler: impl FnOnce(&mut A, &mut Context<A>),
) -> bool {
    let succeeded = catch_unwind(AssertUnwindSafe(|| handler(actor, ctx))).is_ok();
    if !succeeded {
        ctx.stop();
    }
    succeeded
}

/// Starts an actor under supervision, in a context whose address may have been handed out already.
/// actix's `Supervisor` does the same, but only in a context that it creates itself.
pub(crate) fn start_supervised<A: Supervised<Context = Context<A>>>(actor: A, ctx: Context<A>) {
    let mut running = ctx.into_future(actor);
    actix::spawn(async move {
        loop {
            (&mut running).await;
            if !running.restart() {
                break;
            }
        }
    });
}

/// The delays between an actor's restarts, which double while it keeps panicking.
#[derive(Default)]
pub struct Backoff {
    /// The time of the last restart, and the delays that follow it.
    last: Option<(Instant, ExponentialBackoff)>,
}

impl Backoff {
    /// Keeps the actor from handling messages for the next delay. Call this from
    /// `Supervised::restarting`.
    pub fn pause<A: Actor<Context = Context<A>>>(&mut self, ctx: &mut Context<A>) {
        let pause = self.next(Instant::now());
        tracing::warn!(actor = std::any::type_name::<A>(), ?pause, "restarting after a panic");
        ctx.wait(actix::fut::wrap_future(sleep(pause)));
    }

    fn next(&mut self, now: Instant) -> Duration {
        let mut delays = match self.last.take() {
            Some((then, delays)) if now - then < RESET_AFTER => delays,
            _ => ExponentialBuilder::new()
                .with_min_delay(MIN_DELAY)
                .with_max_delay(MAX_DELAY)
                .without_max_times()
                .build(),
        };
        let pause = delays.next().unwrap_or(MAX_DELAY);
        self.last = Some((now, delays));
        pause
    }
}

#[cfg(test)]
mod tests {
    use actix::{Handler, Message};
    use tokio::sync::oneshot;

    use super::*;

    #[derive(Default)]
    struct Counter {
        count: u32,
        backoff: Backoff,
    }

    #[derive(Message)]
    #[rtype("()")]
    struct Count(Option<oneshot::Sender<u32>>);

    impl Actor for Counter {
        type Context = Context<Self>;
    }

    impl Supervised for Counter {
        fn restarting(&mut self, ctx: &mut Context<Self>) {
            self.backoff.pause(ctx);
        }
    }

    impl Handler<Count> for Counter {
        type Result = ();

        fn handle(&mut self, Count(reply): Count, ctx: &mut Context<Self>) {
            catch_panic(self, ctx, |counter, _| {
                counter.count += 1;
                reply.expect("a scripted panic").send(counter.count).unwrap();
            });
        }
    }

    #[actix::test]
    async fn a_panicking_actor_restarts_later_each_time_with_its_state_and_mailbox() {
        tokio::time::pause();
        let ctx = Context::new();
        let (counter, start) = (ctx.address(), Instant::now());
        let (reply, count) = oneshot::channel();
        for message in [None, None, None, Some(reply)] {
            counter.do_send(Count(message));
        }
        start_supervised(Counter::default(), ctx);
        assert_eq!(count.await, Ok(4));
        assert!(start.elapsed() >= MIN_DELAY * (1 + 2 + 4));
    }

    #[test]
    fn delays_are_capped_and_reset() {
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        assert_eq!((0..20).map(|_| backoff.next(now)).max(), Some(MAX_DELAY));
        assert_eq!(backoff.next(now + RESET_AFTER), MIN_DELAY);
    }
}
