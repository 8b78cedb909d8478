//! The `Start` message, which hands a run to an `Agent`, a `Coordinator` or a `GoalActor`.

use actix::{Actor, ArbiterHandle, Context, Handler, Message};
use ghostswarm_runs::{run::RunGuard, run_actor::RunActorGuard};

/// Asks an actor to execute one run, and to stop afterwards. The reply comes as soon as the actor
/// has accepted the run; the run's result goes to `Runs`. If the message is dropped or refused, the
/// guard ends the run.
pub(crate) struct Start<W> {
    pub guard: RunGuard,
    pub work: W,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the actor already has a run")]
pub(crate) struct AlreadyStarted;

impl<W> Message for Start<W> {
    type Result = Result<(), AlreadyStarted>;
}

impl<W: Send + 'static> Start<W> {
    /// Starts `actor` on the calling arbiter, and sends it this message.
    pub fn send_to<A: Actor<Context = Context<A>> + Handler<Self>>(self, actor: A) {
        actor.start().do_send(self);
    }

    /// Like [`Self::send_to`], on another arbiter. The message is sent from that arbiter's thread,
    /// because an idle actor stops as soon as its last address is dropped, and could otherwise do
    /// so with the message still in its mailbox.
    pub fn send_on<A>(self, arbiter: &ArbiterHandle, actor: A)
    where
        A: Actor<Context = Context<A>> + Handler<Self> + Send,
    {
        arbiter.spawn_fn(move || self.send_to(actor));
    }
}

/// The field in which an actor holds its one run.
#[derive(Default)]
pub(crate) struct RunSlot(Option<RunActorGuard>);

impl RunSlot {
    /// Has the actor do `work` and then stop, unless it already has a run.
    pub fn start<A: Actor<Context = Context<A>>>(
        &mut self,
        work: impl Future + 'static,
        ctx: &mut Context<A>,
    ) -> Result<(), AlreadyStarted> {
        if self.0.is_some() {
            return Err(AlreadyStarted);
        }
        self.0 = Some(RunActorGuard::of(work, ctx));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[derive(Default)]
    struct Waiter(RunSlot);

    impl Actor for Waiter {
        type Context = Context<Self>;
    }

    #[derive(Message)]
    #[rtype("Result<(), AlreadyStarted>")]
    struct WaitFor(oneshot::Receiver<()>);

    impl Handler<WaitFor> for Waiter {
        type Result = Result<(), AlreadyStarted>;

        fn handle(&mut self, WaitFor(end): WaitFor, ctx: &mut Context<Self>) -> Self::Result {
            self.0.start(end, ctx)
        }
    }

    #[actix::test]
    async fn an_actor_keeps_its_first_run_and_drops_a_second() {
        let actor = Waiter::default().start();
        let ((first, first_end), (second, second_end)) = (oneshot::channel(), oneshot::channel());
        assert_eq!(actor.send(WaitFor(first_end)).await.unwrap(), Ok(()));
        assert_eq!(actor.send(WaitFor(second_end)).await.unwrap(), Err(AlreadyStarted));
        assert!(!first.is_closed() && second.is_closed());
    }
}
