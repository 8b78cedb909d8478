//! `SwarmState`, through which a strategy reads its job, requests workers and reports progress.
//!
//! Nothing here has a side effect. Requests and events are queued, and the coordinator acts on
//! them.

use std::sync::Arc;

use ghostswarm_protocol::{
    Assignment, Event, Job, Prompt, RunError, RunId, StopReason, StrategySpec, Tokens,
};
use ghostswarm_runs::run::Ended;
use serde::{Deserialize, Serialize};

use super::{
    assignments::{NamedAssignment, PendingAssignments},
    counters::Counters,
    prompts::without_client_tools,
    result_builder::ResultBuilder,
    rulings::Rulings,
    team::TeamReplies,
    worker_result::WorkerResult,
};

/// The context window that is assumed for a node that does not report its own.
const DEFAULT_WINDOW: Tokens = 32_000;

/// What a strategy knows about its models and its client. It is recorded, so that a replay decides
/// alike.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Environment {
    pub window: Option<Tokens>,
    pub models: u32,
    pub is_streaming: bool,
}

/// Who serves a sample. By default that is the job's node, or else the pool's next model.
#[derive(Default)]
pub(super) struct Placement {
    pub node: Option<String>,
    /// Samples with the same index come from the same model of the pool.
    pub model_index: Option<u32>,
    /// The worker's tools, instead of the job's.
    pub tools: Option<Vec<String>>,
}

pub(super) struct SwarmState {
    pub job: Job,
    /// The context window of the job's models.
    pub window: Tokens,
    /// The number of distinct models that serve the job.
    pub models: u32,
    /// Whether a client reads the reply as it is written.
    pub is_streaming: bool,
    /// Why `auto` picked the job's strategy.
    pub picked_because: Option<&'static str>,
    offers_client_tools: bool,
    pub rulings: Rulings,
    assignments: PendingAssignments,
    counters: Counters,
    team: TeamReplies,
    events: Vec<Event>,
}

/// The methods that strategies use.
impl SwarmState {
    /// Requests a sample, which has the job's tools and check. Successive samples rotate through
    /// the pool's models.
    pub fn sample(&mut self, prompt: impl Into<Arc<Prompt>>) -> RunId {
        self.sample_on(Placement::default(), prompt)
    }

    /// Requests a sample from a particular node or model.
    pub fn sample_on(&mut self, placement: Placement, prompt: impl Into<Arc<Prompt>>) -> RunId {
        let mut prompt = prompt.into();
        if !self.offers_client_tools {
            prompt = without_client_tools(Arc::unwrap_or_clone(prompt)).into();
        }
        let model_index = placement.model_index.unwrap_or(self.assignments.requested());
        let base = self.base_assignment(prompt);
        let mut steps = self.job.strategy.cascade().into_iter().flat_map(|plan| &plan.steps);
        let step = steps.find(|step| placement.node.as_ref() == Some(&step.node));
        let assignment = Assignment {
            model: step.and_then(|step| step.model.clone()),
            node: placement.node.or(base.node),
            tools: placement.tools.unwrap_or_else(|| self.job.tools.clone()),
            check: self.job.strategy.check().cloned(),
            model_index: Some(self.assignments.first_model_index() + model_index),
            ..base
        };
        self.counters.start_sample();
        self.assignments.push(assignment, false)
    }

    /// Requests a sample from the team's agent at this index, with that agent's own instructions,
    /// node and tools.
    pub fn ask_agent(&mut self, index: usize, mut prompt: Prompt) -> RunId {
        let agent = &self.job.strategy.agents()[index];
        prompt.instruct(agent.instructions.trim());
        let (node, tools) = self.job.node_and_tools_of(agent);
        let (node, tools) = (node.map(Into::into), Some(tools.to_vec()));
        let worker =
            self.sample_on(Placement { node, model_index: Some(index as u32), tools }, prompt);
        self.team.expect_reply(worker.clone(), index);
        worker
    }

    /// Requests a call that plans, judges or merges. It has no tools, and is not a sample.
    pub fn auxiliary_call(&mut self, prompt: Prompt) -> RunId {
        self.push_auxiliary(self.auxiliary_assignment(prompt), false)
    }

    /// Requests the auxiliary call that writes the job's reply. A streaming client reads it as it
    /// comes, so the job can then end with no other.
    pub fn streamed_auxiliary_call(&mut self, prompt: Prompt) -> RunId {
        self.push_auxiliary(self.auxiliary_assignment(prompt), self.is_streaming)
    }

    /// Requests an auxiliary call that fails if its prompt does not fit the window, instead of
    /// being shortened.
    pub fn verbatim_auxiliary_call(&mut self, prompt: Prompt) -> RunId {
        self.push_auxiliary(
            Assignment { verbatim: true, ..self.auxiliary_assignment(prompt) },
            false,
        )
    }

    /// Replaces the strategy `auto` with the one that it has picked.
    pub fn pick(&mut self, strategy: StrategySpec, reason: &'static str) {
        self.emit(Event::StrategyPicked { strategy: strategy.name(), reason: reason.into() });
        (self.job.strategy, self.picked_because) = (strategy, Some(reason));
    }

    /// Leaves the client's tools out of all later samples.
    pub fn withdraw_client_tools(&mut self) {
        self.offers_client_tools = false;
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Emits a line of progress for the user to read.
    pub fn progress(&mut self, message: impl Into<String>) {
        self.emit(Event::Progress { message: message.into() });
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Returns the number of workers that were requested and have not ended.
    pub fn in_flight(&self) -> u32 {
        self.counters.in_flight
    }

    /// Returns the number of workers that were requested since the job began.
    pub fn requested(&self) -> u32 {
        self.assignments.requested()
    }

    /// Returns how many more samples may be requested.
    pub fn samples_left(&self) -> u32 {
        self.job.samples.saturating_sub(self.counters.samples_taken())
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.counters.last_errors.budget.is_some()
    }

    /// Whether it is useless to start more workers, because the budget is spent or because too many
    /// workers in a row have failed.
    pub fn workers_would_fail(&self) -> bool {
        self.is_out_of_budget() || self.counters.keeps_failing()
    }

    /// Returns why the job must stop, if no worker is in flight and no sample can be requested.
    pub fn exhausted(&self) -> Option<StopReason> {
        match self.in_flight() {
            1.. => None,
            0 if self.samples_left() == 0 => Some(StopReason::Samples),
            0 => self.workers_would_fail().then(|| self.budget_or(StopReason::Undecided)),
        }
    }

    /// Returns `StopReason::Budget` if the budget has run out, and `reason` otherwise.
    pub fn budget_or(&self, reason: StopReason) -> StopReason {
        if self.is_out_of_budget() { StopReason::Budget } else { reason }
    }

    fn base_assignment(&self, prompt: Arc<Prompt>) -> Assignment {
        let Job { node, max_steps, strategy, .. } = &self.job;
        let (node, max_steps, coding) = (node.clone(), *max_steps, strategy.check().is_some());
        Assignment { prompt, node, max_steps, coding, ..Assignment::default() }
    }

    fn auxiliary_assignment(&self, prompt: Prompt) -> Assignment {
        self.base_assignment(without_client_tools(prompt).into())
    }

    fn push_auxiliary(&mut self, assignment: Assignment, is_streamed: bool) -> RunId {
        let worker = self.assignments.push(assignment, is_streamed);
        self.counters.start_auxiliary(worker.clone());
        worker
    }
}

/// The methods that `StateMachine` uses to drive a strategy.
impl SwarmState {
    pub fn new(id: RunId, job: Job, environment: Environment) -> Self {
        Self {
            team: TeamReplies::new(job.strategy.agents()),
            job,
            window: environment.window.unwrap_or(DEFAULT_WINDOW),
            models: environment.models,
            is_streaming: environment.is_streaming,
            picked_because: None,
            offers_client_tools: true,
            assignments: PendingAssignments::new(id),
            rulings: Rulings::default(),
            counters: Counters::default(),
            events: Vec::new(),
        }
    }

    pub fn take_assignments(&mut self) -> Vec<NamedAssignment> {
        self.assignments.take()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Records the end of a worker, and returns its result.
    pub fn record(&mut self, ended: Ended) -> Result<WorkerResult, RunError> {
        let worker = ended.id.clone();
        let result = self.counters.record(ended, &mut self.events);
        self.team.record(&worker, &result, &self.job);
        result
    }

    pub fn record_timeout(&mut self, error: RunError) {
        self.counters.last_errors.budget = Some(error);
    }

    pub fn result_builder(&self, stop_reason: StopReason) -> ResultBuilder<'_> {
        ResultBuilder { job: &self.job, counters: &self.counters, team: &self.team, stop_reason }
    }
}
