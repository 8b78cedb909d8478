//! The strategies. Each is a state machine that knows no actor, clock or model.

pub(super) mod auto;
mod debate;
mod hypothesis;
mod merge;
#[cfg(test)]
mod rehearsal;
mod tree;
mod verify;
mod vote;

use ghostswarm_protocol::{RunError, RunId, StopReason, StrategyName};

use super::crew::{Outcome, SwarmState, WorkerResult};

/// It must decide only from the job and from the workers' ends, in their order. A replay then
/// repeats its decisions, and that is all it takes to resume after a crash.
pub(super) trait Strategy {
    /// Orders what is needed now, or says why the job is over. Called at the start and after each
    /// `on_result`. Unless it stops the job, it must leave a worker in flight.
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason>;

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    );

    /// The best result so far. Time may run out at any point, so it can be called at any.
    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError>;
}

pub(super) fn start(crew: &mut SwarmState) -> Box<dyn Strategy> {
    match crew.job.strategy {
        // The coordinator has replaced `auto` with what it picks.
        StrategyName::Vote | StrategyName::Auto => Box::new(vote::Vote::new(crew)),
        StrategyName::Merge => Box::new(merge::Merge::new(crew)),
        StrategyName::Debate => Box::new(debate::Debate::new(crew)),
        StrategyName::Verify => Box::new(verify::Verify::default()),
        StrategyName::Tree => Box::new(tree::Tree::new()),
        StrategyName::Hypothesis => Box::new(hypothesis::Inquiry::default()),
    }
}
