//! Restarting long-lived actors after a panic, with back-off.
//!
//! actix's `Supervisor` restarts an actor that stops, but not one that panics, and never waits.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use actix::{Actor, ActorContext, AsyncContext, Context};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After this long without a restart, the next pause is the shortest again.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

/// Runs a handler. If it panics, the actor stops so that its supervisor restarts it, with the
/// same state and address, and the result is false.
pub fn survives<A: Actor<Context = Context<A>>>(
    actor: &mut A,
    ctx: &mut Context<A>,
    handler: impl FnOnce(&mut A, &mut Context<A>),
) -> bool {
    let survived = catch_unwind(AssertUnwindSafe(|| handler(actor, ctx))).is_ok();
    if !survived {
        ctx.stop();
    }
    survived
}

#[derive(Default)]
pub struct Backoff {
    last: Option<(Instant, Duration)>,
}

impl Backoff {
    /// For `Supervised::restarting`: holds the actor's mailbox for a while.
    pub fn pause<A: Actor<Context = Context<A>>>(&mut self, ctx: &mut Context<A>) {
        let pause = self.next(Instant::now());
        tracing::warn!(actor = std::any::type_name::<A>(), ?pause, "restarting after a panic");
        ctx.wait(actix::fut::wrap_future(sleep(pause)));
    }

    fn next(&mut self, now: Instant) -> Duration {
        let pause = match self.last {
            Some((then, pause)) if now - then < FORGIVEN_AFTER => (pause * 2).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        self.last = Some((now, pause));
        pause
    }
}

#[cfg(test)]
mod tests {
    use actix::{Handler, Message, Supervised, Supervisor};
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
            survives(self, ctx, |counter, _| {
                counter.count += 1;
                reply.expect("a scripted panic").send(counter.count).unwrap();
            });
        }
    }

    #[actix::test]
    async fn a_panicking_actor_comes_back_later_each_time_with_its_state_and_mail() {
        tokio::time::pause();
        let (counter, start) = (Supervisor::start(|_| Counter::default()), Instant::now());
        let (reply, count) = oneshot::channel();
        for message in [None, None, None, Some(reply)] {
            counter.do_send(Count(message));
        }
        assert_eq!(count.await, Ok(4));
        assert!(start.elapsed() >= FIRST_PAUSE * (1 + 2 + 4));
    }

    #[test]
    fn pauses_are_capped_and_forgiven() {
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        assert_eq!((0..20).map(|_| backoff.next(now)).max(), Some(LONGEST_PAUSE));
        assert_eq!(backoff.next(now + FORGIVEN_AFTER), FIRST_PAUSE);
    }
}
