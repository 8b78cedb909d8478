//! Halting a batch. An error that would fail another run, such as a spent budget, instead stops all
//! new calls below the batch. The batch then suspends its rows as a shutdown would, and loses no
//! work.

use ghostswarm_protocol::{Budget, RunError, Usage};
use tokio::sync::oneshot;

use super::{
    command::{CommandSink, Relayed, RunCommand},
    handle::Run,
};

impl Run {
    /// Whether the run is a batch, or a descendant of one.
    pub fn can_halt(&self) -> bool {
        self.state.halt.is_some()
    }

    /// Lets no more calls or side effects start in the run's batch. The first reason is kept.
    pub fn halt(&self, why: RunError) {
        match &self.sink {
            CommandSink::Local(_) => self.state.set_halt(why),
            CommandSink::Remote(relay) => drop(relay.send(Relayed::Halt(why))),
        }
    }

    /// Halts the run's batch, and waits to be suspended. The current step is repeated on resume.
    pub async fn halt_here<T>(&self, why: RunError) -> T {
        self.halt(why);
        std::future::pending().await
    }

    /// Waits until the run's batch is halted, and returns the reason.
    pub async fn until_halted(&self) -> RunError {
        if let Some(halt) = &self.state.halt
            && let Ok(reason) = halt.subscribe().wait_for(Option::is_some).await
            && let Some(why) = &*reason
        {
            return why.clone();
        }
        std::future::pending().await
    }

    /// Lets a halted batch's calls in flight end, stops its children without ending them, and then
    /// lifts the halt.
    pub async fn suspend_children(&self) {
        let (reply, suspended) = oneshot::channel();
        self.send(RunCommand::SuspendChildren { id: self.id().clone(), reply });
        let _ = suspended.await;
        self.state.halt.iter().for_each(|halt| drop(halt.send_replace(None)));
    }

    /// Replaces the run's limits on tokens and dollars. The caller must have stored them already.
    pub fn set_budget(&self, budget: Budget) {
        self.send(RunCommand::SetBudget { id: self.id().clone(), budget });
    }

    /// Returns how many times `each` fits in what is left of the run's budget and its key's limits.
    pub async fn affords(&self, each: Usage) -> u64 {
        let (reply, times) = oneshot::channel();
        self.send(RunCommand::Affords { run: self.state.clone(), each, reply });
        times.await.unwrap_or_default()
    }
}
