//! The methods with which a batch stops and continues without losing work.
//!
//! When a batch meets an error that would fail another run, such as a spent budget, it takes three
//! actions in order. It is *halted*: no new call or side effect starts anywhere below it. It then
//! *suspends* its rows: they leave memory unfinished, as at a shutdown, and are replayed later.
//! Finally it is *paused*: its stored status becomes `waiting`, which is what a client sees.

use ghostswarm_protocol::{Budget, RunError, Usage};
use tokio::sync::oneshot;

use super::{
    command::{CommandSink, Relayed, RunCommand},
    handle::Run,
};

impl Run {
    /// Whether the run is a batch, or a descendant of one.
    pub fn can_halt(&self) -> bool {
        self.state.halt_reason.is_some()
    }

    /// Lets no more calls or side effects start in the run's batch. The first reason is kept.
    pub fn halt_new_calls(&self, why: RunError) {
        match &self.sink {
            CommandSink::Local(_) => self.state.set_halt(why),
            CommandSink::Remote(relay) => drop(relay.send(Relayed::Halt(why))),
        }
    }

    /// Halts the run's batch, and waits to be suspended. The current step is repeated on resume.
    pub async fn halt_and_wait<T>(&self, why: RunError) -> T {
        self.halt_new_calls(why);
        std::future::pending().await
    }

    /// Waits until the run's batch is halted, and returns the reason.
    pub async fn until_halted(&self) -> RunError {
        if let Some(sender) = &self.state.halt_reason
            && let Ok(reason) = sender.subscribe().wait_for(Option::is_some).await
            && let Some(why) = &*reason
        {
            return why.clone();
        }
        std::future::pending().await
    }

    /// Waits for a halted batch's calls and side effects in flight, and then removes its children
    /// from memory. They stay unfinished in the store, so spawning them again replays them. The
    /// halt is then cleared, so that those children can make calls.
    pub async fn suspend_children(&self) {
        let (reply, suspended) = oneshot::channel();
        self.send(RunCommand::SuspendChildren { id: self.id().clone(), reply });
        let _ = suspended.await;
        self.state.halt_reason.iter().for_each(|sender| drop(sender.send_replace(None)));
    }

    /// Replaces the run's limits on tokens and dollars. The caller must have stored them already.
    pub fn set_budget(&self, budget: Budget) {
        self.send(RunCommand::SetBudget { id: self.id().clone(), budget });
    }

    /// Returns how many more tasks that cost `each` fit in both the run's remaining budget and its
    /// key's. A batch uses the count to decide how many rows to start. Nothing is reserved.
    pub async fn affordable_count(&self, each: Usage) -> u64 {
        let (reply, times) = oneshot::channel();
        self.send(RunCommand::AffordableCount { run: self.state.clone(), each, reply });
        times.await.unwrap_or_default()
    }
}
