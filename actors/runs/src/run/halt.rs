//! Halting a batch. What would fail another run, such as a spent budget, instead stops all calls
//! in its tree. The batch then suspends its rows as a shutdown would, and loses nothing.

use std::sync::Arc;

use ghostswarm_protocol::{Budget, RunError, Usage};
use tokio::sync::{oneshot, watch};

use super::{
    Run,
    actor::Command,
    relay::{Keeper, Sent},
};

/// Why no call may start, if so. A batch shares it with all the runs below it.
pub(super) type Halt = Arc<watch::Sender<Option<RunError>>>;

impl Run {
    /// Whether it is a batch, or part of one.
    pub fn can_halt(&self) -> bool {
        self.0.halt.is_some()
    }

    /// Lets no more calls or side effects start in its batch. The first reason stands.
    pub fn halt(&self, why: RunError) {
        if let Keeper::Away(relay) = &self.0.keeper {
            let _ = relay.send(Sent::Halt(why));
        } else if let Some(halt) = &self.0.halt {
            halt.send_modify(|reason| *reason = reason.take().or(Some(why)));
        }
    }

    /// Halts its batch, and waits to be suspended. The step is then done again later.
    pub async fn halt_here<T>(&self, why: RunError) -> T {
        self.halt(why);
        std::future::pending().await
    }

    pub(super) fn is_halted(&self) -> bool {
        self.0.halt.as_ref().is_some_and(|halt| halt.borrow().is_some())
    }

    pub async fn until_halted(&self) -> RunError {
        if let Some(halt) = &self.0.halt
            && let Ok(reason) = halt.subscribe().wait_for(Option::is_some).await
            && let Some(why) = &*reason
        {
            return why.clone();
        }
        std::future::pending().await
    }

    /// For a halted batch: lets the calls in flight end, stops its children without ending them,
    /// and lifts the halt.
    pub async fn suspend_children(&self) {
        let (reply, suspended) = oneshot::channel();
        self.send(Command::SuspendChildren { id: self.id().clone(), reply });
        let _ = suspended.await;
        self.0.halt.iter().for_each(|halt| drop(halt.send_replace(None)));
    }

    /// Replaces the limits of tokens and dollars. The caller has committed them.
    pub fn set_budget(&self, budget: Budget) {
        self.send(Command::SetBudget { id: self.id().clone(), budget });
    }

    /// How many times `each` fits in what is left of its budget and its key's.
    pub async fn affords(&self, each: Usage) -> u64 {
        let (reply, times) = oneshot::channel();
        self.send(Command::Affords { run: self.clone(), each, reply });
        times.await.unwrap_or_default()
    }
}
