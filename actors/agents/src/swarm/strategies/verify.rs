//! The `verify` strategy: workers write candidates until one passes the job's check. Later workers
//! are shown the latest failures.

use std::collections::VecDeque;

use ghostswarm_protocol::{Check, Pace, Prompt, RunError, RunId, StopReason};

use super::strategy::Strategy;
use crate::swarm::{
    check::{CheckedCandidate, check_instructions},
    prompts::{extended, quoted, randomized, shortened, tokens_per_quotation},
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const FIX_FAILURES: &str = include_str!("../../../../prompts/fix_failures.md");
const CONCURRENCY: u32 = 3;
const FAST_CONCURRENCY: u32 = 8;
const FAILURES_SHOWN: usize = 3;

pub(super) struct Verify {
    /// Tells each worker how its reply will be checked.
    instructions: String,
    /// The latest distinct candidates, oldest first.
    attempts: VecDeque<CheckedCandidate>,
}

impl Verify {
    pub fn new(check: &Check) -> Self {
        Self { instructions: check_instructions(check), attempts: VecDeque::new() }
    }

    fn prompt(&self, state: &SwarmState) -> Prompt {
        let max_tokens =
            tokens_per_quotation(&state.job.prompt, state.window, 2 * self.attempts.len());
        let quote = |attempt: &CheckedCandidate| {
            quoted("failed_attempt", &shortened(&attempt.candidate, max_tokens))
                + &attempt.feedback(max_tokens)
        };
        let failures: String = self.attempts.iter().map(quote).collect();
        let fix = if failures.is_empty() { "" } else { FIX_FAILURES };
        extended(randomized(state.job.prompt.clone()), [&*failures, fix, &self.instructions])
    }
}

impl Strategy for Verify {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.attempts.back().is_some_and(|attempt| attempt.checked.passed) {
            return Some(StopReason::Verified);
        }
        let concurrency = if state.job.pace == Pace::Fast { FAST_CONCURRENCY } else { CONCURRENCY };
        while state.in_flight() < concurrency
            && state.samples_left() > 0
            && !state.workers_would_fail()
        {
            state.sample(self.prompt(state));
        }
        state.exhausted()
    }

    fn on_result(
        &mut self,
        _: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        let Ok(result) = result else { return };
        let Some(attempt) = CheckedCandidate::of(&result) else {
            return state.progress(format!("Reply {} gives no candidate.", state.counters().drawn));
        };
        state.emit(attempt.event());
        self.attempts.retain(|earlier| earlier.candidate != attempt.candidate);
        self.attempts.push_back(attempt);
        if self.attempts.len() > FAILURES_SHOWN {
            self.attempts.pop_front();
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let last = self.attempts.back().ok_or_else(|| builder.no_answer_error())?;
        Ok(last.outcome(builder))
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::StrategyName;

    use crate::swarm::strategies::simulation::{job, simulate};

    #[test]
    fn a_command_that_cannot_run_ends_the_sampling() {
        for (exit_code, workers) in [("127", 5), ("126", 5), ("1", 40)] {
            let (result, started) = simulate(job(StrategyName::Verify, 40), |_| exit_code.into());
            assert_eq!((result.unwrap().verified, started), (Some(false), workers));
        }
    }
}
