//! The `cascade` strategy: the nodes of a fitted plan are asked one by one, until the leading
//! answer is likely enough to be right.

use std::sync::Arc;

use ghostswarm_cascades::{Leader, Reading, leader};
use ghostswarm_protocol::{
    CascadePlan, ErrorCode, Prompt, RunError, RunId, StopReason, SwarmOutput,
};

use super::strategy::Strategy;
use crate::swarm::{
    answer::Answer,
    grading::answer_numbers,
    prompts::vote_prompt,
    result_builder::{Outcome, ResultBuilder},
    state::{Placement, SwarmState},
    tally::Tally,
    worker_result::WorkerResult,
};

pub(super) struct Cascade {
    plan: Arc<CascadePlan>,
    /// The number of steps that were requested, including those that failed.
    steps_taken: usize,
    replies: Vec<StepReply>,
    tally: Tally,
    leader: Option<Leader>,
    /// Set if a node turns out to serve another model than the plan's.
    refusal: Option<RunError>,
}

struct StepReply {
    step: usize,
    result: WorkerResult,
    answer: Option<Answer>,
}

impl Cascade {
    pub fn new(plan: Arc<CascadePlan>) -> Self {
        let tally = Tally::default();
        Self { plan, steps_taken: 0, replies: Vec::new(), tally, leader: None, refusal: None }
    }

    fn confidence(&self) -> f64 {
        self.leader.map_or(0.0, |leader| leader.confidence)
    }

    fn abstains(&self) -> bool {
        let CascadePlan { steps, stop_at, abstain_below, precision, .. } = &*self.plan;
        let went_as_planned = self.replies.len() == self.steps_taken
            && (self.steps_taken == steps.len() || self.confidence() >= *stop_at);
        // The threshold keeps the precision on average over tasks that follow the whole plan. Any
        // other answer must meet it alone.
        let threshold =
            if went_as_planned { *abstain_below } else { abstain_below.max(*precision) };
        self.leader.is_none() || self.confidence() < threshold
    }

    fn numbers(&self) -> Vec<Option<usize>> {
        answer_numbers(&self.replies.iter().map(|it| it.answer.as_ref()).collect::<Vec<_>>())
    }
}

impl Strategy for Cascade {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if state.is_out_of_budget() {
            return Some(StopReason::Budget);
        }
        let is_open = self.refusal.is_none() && self.confidence() < self.plan.stop_at;
        let Some(step) = self.plan.steps.get(self.steps_taken).filter(|_| is_open) else {
            return Some(if self.abstains() { StopReason::Undecided } else { StopReason::Decided });
        };
        let prompt =
            Prompt { wants_logprobs: step.logprob.is_some(), ..vote_prompt(&state.job.prompt) };
        state
            .sample_on(Placement { node: Some(step.node.clone()), ..Placement::default() }, prompt);
        self.steps_taken += 1;
        None
    }

    fn on_result(
        &mut self,
        _: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        let result = match result {
            Ok(result) => result,
            Err(error) => {
                self.refusal = (error.code == ErrorCode::Conflict).then_some(error);
                return;
            }
        };
        let answer = result.answer(&state.job);
        if let Some(answer) = answer.clone() {
            self.tally.add(answer, &result, None);
        }
        state.emit(self.tally.event(result.worker.clone(), result.number, answer.as_ref()));
        self.replies.push(StepReply { step: self.steps_taken - 1, result, answer });
        let readings = self.replies.iter().zip(self.numbers()).map(|(reply, answer)| {
            let WorkerResult { tokens, logprob, .. } = reply.result;
            (reply.step, Reading { answer, output_tokens: tokens, logprob })
        });
        self.leader = leader(&self.plan, &readings.collect::<Vec<_>>());
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        // With no leader, any answer says that its model cannot tell.
        let index = self.leader.map(|leader| leader.reply);
        let index = index.or_else(|| self.replies.iter().position(|reply| reply.answer.is_some()));
        let index = index.ok_or_else(|| builder.no_answer_error())?;
        let (StepReply { result, answer, .. }, numbers) = (&self.replies[index], self.numbers());
        let backers = numbers.iter().filter(|it| it.is_some() && **it == numbers[index]).count();
        let spelling = answer.as_ref().map(|it| it.spelling.clone()).unwrap_or_default();
        let output = SwarmOutput {
            votes: self.tally.counts(usize::MAX, usize::MAX),
            agreement: backers as f64 / f64::from(self.tally.votes),
            field_agreement: self
                .tally
                .field_agreement(&result.worker, builder.job.strategy.vote_on()),
            confidence: Some(self.confidence()),
            abstained: Some(self.abstains()),
            asked: self.replies.iter().map(|it| self.plan.steps[it.step].node.clone()).collect(),
            ..builder.output(spelling, result.text.clone())
        };
        Ok(Outcome { output, authors: vec![result.worker.clone()] })
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{CascadeStep, Spread, StrategyFields, StrategyName};

    use super::*;
    use crate::swarm::strategies::simulation::{job_with, simulate};

    /// Runs three steps, in which each vote adds 2 to an answer's log-odds.
    fn run(replies: [&str; 3]) -> Result<SwarmOutput, RunError> {
        let length = Spread { mean: 0.0, deviation: 1.0 };
        let step = |node: &str| CascadeStep { node: node.into(), length, ..Default::default() };
        let weights = |set: u32| {
            let mut weights = vec![0.0; 6 + 2 * set.count_ones() as usize];
            weights[1] = 2.0;
            weights
        };
        let plan = CascadePlan {
            steps: ["a", "b", "c"].map(step).into(),
            weights: (1..8).map(weights).collect(),
            stop_at: 0.95,
            abstain_below: 0.8,
            precision: 0.9,
        };
        let (strategy, cascade) = (StrategyName::Cascade, Some(plan.into()));
        let job = job_with(StrategyFields { strategy, cascade, ..Default::default() }, 3);
        let mut replies = replies.into_iter();
        simulate(job, |_| replies.next().unwrap().into()).0
    }

    #[test]
    fn a_cascade_asks_until_it_is_sure_and_abstains_if_it_never_is() {
        for (replies, answer, asked, confidence, abstained) in [
            (["7", "7.0", "9"], "7", "ab", 0.982, false),
            (["7", "9", "9"], "9", "abc", 0.8668, false),
            (["7", "8", "9"], "7", "abc", 0.3189, true),
            (["!", "9", "9"], "9", "bc", 0.982, false),
            (["!", "9", "!"], "9", "b", 0.8808, true),
            (["7", "$", ""], "7", "a", 0.8808, true),
            (["[cannot tell]"; 3], "[cannot tell]", "abc", 0.0, true),
        ] {
            let output = run(replies).unwrap();
            assert!(answer.contains(&output.answer), "{replies:?}: {}", output.answer);
            assert_eq!(
                (&*output.asked.concat(), output.confidence(), output.abstained),
                (asked, Some(confidence), Some(abstained)),
                "{replies:?}"
            );
        }
        assert_eq!(run(["!"; 3]).unwrap_err().code, ErrorCode::UpstreamError);
    }
}
