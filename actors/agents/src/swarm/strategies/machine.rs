//! `StateMachine`, which runs one job's strategy. Workers' results go in, and events and new
//! assignments come out. The coordinator and the tests drive it in the same way.

use ghostswarm_protocol::{Event, Job, RunError, RunId, StopReason, StrategySpec, Tokens};
use ghostswarm_runs::run::Ended;

use super::{
    auto, debate::Debate, hypothesis::HypothesisSearch, merge::Merge, strategy::Strategy,
    tree::Tree, verify::Verify, vote::Vote,
};
use crate::swarm::{assignments::NamedAssignment, result_builder::Outcome, state::SwarmState};

pub(in crate::swarm) struct StateMachine {
    state: SwarmState,
    strategy: Box<dyn Strategy>,
}

/// What the caller of `advance` must do: emit the events, and then act on `next`.
pub(in crate::swarm) struct Decision {
    pub events: Vec<Event>,
    pub next: Next,
}

pub(in crate::swarm) enum Next {
    /// Start these assignments, if there are any, and wait for a worker to end.
    Start(Vec<NamedAssignment>),
    Stop(StopReason),
}

impl StateMachine {
    pub fn new(id: RunId, job: Job, window: Option<Tokens>) -> Self {
        let mut state = SwarmState::new(id, job, window);
        let strategy = start(&mut state);
        Self { state, strategy }
    }

    pub fn job(&self) -> &Job {
        &self.state.job
    }

    /// Returns what to do now. Call it at the start, and after each `on_result`.
    pub fn advance(&mut self) -> Decision {
        let next = match self.strategy.advance(&mut self.state) {
            Some(reason) => Next::Stop(reason),
            None => Next::Start(self.state.take_assignments()),
        };
        Decision { events: self.state.take_events(), next }
    }

    pub fn on_result(&mut self, ended: Ended) {
        let worker = ended.id.clone();
        let result = self.state.record(ended);
        self.strategy.on_result(&worker, result, &mut self.state);
    }

    /// Records that the job's time has run out, for the error of a job that has no answer yet.
    pub fn on_timeout(&mut self, error: RunError) {
        self.state.record_timeout(error);
    }

    pub fn conclude(&self, reason: StopReason) -> Result<Outcome, RunError> {
        self.strategy.conclude(&self.state.result_builder(reason))
    }
}

fn start(state: &mut SwarmState) -> Box<dyn Strategy> {
    match state.job.strategy.clone() {
        StrategySpec::Vote(spec) => Box::new(Vote::new(&spec, state)),
        StrategySpec::Merge(spec) => Box::new(Merge::new(spec, state)),
        StrategySpec::Debate(spec) => Box::new(Debate::new(&spec, state)),
        StrategySpec::Verify(check) => Box::new(Verify::new(&check)),
        StrategySpec::Tree(check) => Box::new(Tree::new(check.as_deref())),
        StrategySpec::Hypothesis => Box::new(HypothesisSearch::default()),
        StrategySpec::Auto(_) => {
            state.job.strategy = auto::pick(&state.job).0;
            start(state)
        }
    }
}
