//! `StateMachine`, which runs one job's strategy. Workers' results go in, and events and new
//! assignments come out. The coordinator and the tests drive it in the same way.

use ghostswarm_protocol::{Event, Job, RunError, RunId, StopReason, StrategyName, StrategySpec};
use ghostswarm_runs::run::Ended;

use super::{
    auto::{self, Auto},
    best::Best,
    cascade::Cascade,
    debate::Debate,
    hypothesis::HypothesisSearch,
    merge::Merge,
    strategy::Strategy,
    synthesize::Synthesize,
    tree::Tree,
    verify::Verify,
    vote::Vote,
};
use crate::swarm::{
    assignments::NamedAssignment,
    call_vote::{CallDecision, CallVote, WorkerEnd},
    reply_text::{for_reader, keeps_label, without_mark},
    result_builder::Outcome,
    rulings::Rulings,
    state::{Environment, SwarmState},
    worker_result::WorkerResult,
};

pub(in crate::swarm) struct StateMachine {
    state: SwarmState,
    strategy: Box<dyn Strategy>,
    call_vote: CallVote,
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
    pub fn new(id: RunId, job: Job, environment: Environment) -> Self {
        let mut state = SwarmState::new(id, job, environment);
        let strategy = start(&mut state);
        Self { state, strategy, call_vote: CallVote::default() }
    }

    pub fn job(&self) -> &Job {
        &self.state.job
    }

    pub fn rulings(&mut self) -> &mut Rulings {
        &mut self.state.rulings
    }

    /// Advances again without a new result, and adds to what was decided before.
    pub fn advance_again(&mut self, earlier: Decision) -> Decision {
        let Decision { events, mut next } = self.advance();
        if let (Next::Start(first), Next::Start(more)) = (earlier.next, &mut next) {
            more.splice(0..0, first);
        }
        Decision { events: earlier.events.into_iter().chain(events).collect(), next }
    }

    /// Returns what to do now. Call it at the start, and after each `on_result`.
    pub fn advance(&mut self) -> Decision {
        let stop = match self.call_vote.advance(&mut self.state) {
            CallDecision::Wait => None,
            CallDecision::Stop(reason) => Some(reason),
            CallDecision::Resume(held) => {
                self.pass_on(held);
                self.strategy.advance(&mut self.state)
            }
        };
        let next = match stop {
            Some(reason) => Next::Stop(reason),
            None => Next::Start(self.state.take_assignments()),
        };
        Decision { events: self.state.take_events(), next }
    }

    pub fn on_result(&mut self, ended: Ended) {
        let worker = ended.id.clone();
        let result = self.state.record(ended);
        let for_strategy = self.call_vote.on_result((worker, result), &mut self.state);
        self.pass_on(for_strategy);
    }

    fn pass_on(&mut self, results: impl IntoIterator<Item = WorkerEnd>) {
        for (worker, result) in results {
            self.strategy.on_result(&worker, result, &mut self.state);
        }
    }

    /// Records that the job's time has run out, for the error of a job that has no answer yet.
    pub fn on_timeout(&mut self, error: RunError) {
        self.state.record_timeout(error);
        let held = self.call_vote.on_timeout(&mut self.state);
        self.pass_on(held);
        self.strategy.on_timeout(&mut self.state);
    }

    pub fn conclude(&self, reason: StopReason) -> Result<Outcome, RunError> {
        let builder = self.state.result_builder(reason);
        let mut outcome = match self.call_vote.conclude(&builder) {
            Some(outcome) => outcome,
            None => self.strategy.conclude(&builder)?,
        };
        let output = &mut outcome.output;
        if output.tool_calls.is_empty() {
            self.call_vote.add_outvoted(output);
            output.picked_because = self.state.picked_because.map(Into::into);
        }
        if !keeps_label(&self.state.job.prompt) {
            output.text = for_reader(&output.text);
        }
        // The writer of a synthesis is given no marks, and the client may have read its reply.
        if output.strategy != StrategyName::Synthesize {
            output.text = without_mark(&output.text).to_owned();
        }
        let refusers = &self.state.counters().refusers;
        output.refused = matches!(&outcome.authors[..], [author] if refusers.contains(author));
        Ok(outcome)
    }

    /// Returns the reply of this worker, if it proposed calls of the client's tools.
    pub fn proposal_of(&self, worker: &RunId) -> Option<&WorkerResult> {
        self.call_vote.proposal_of(worker)
    }

    /// Returns the error that last stopped a worker, or the whole job.
    pub fn last_error(&self) -> Option<&RunError> {
        let errors = &self.state.counters().last_errors;
        errors.budget.as_ref().or(errors.failure.as_ref())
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
        StrategySpec::Best => Box::new(Best::new(state)),
        StrategySpec::Synthesize => Box::new(Synthesize::new(state)),
        StrategySpec::Cascade(spec) => Box::new(Cascade::new(spec.plan)),
        StrategySpec::Auto(_) => {
            let Some((strategy, reason)) = auto::stated(&state.job) else {
                return Box::new(Auto::new(state));
            };
            state.pick(strategy, reason);
            start(state)
        }
    }
}
