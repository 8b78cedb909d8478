//! `verify`: workers write candidates until one passes the job's check. Later ones learn from the
//! failures.

use std::collections::VecDeque;

use ghostswarm_protocol::{Pace, Prompt, RunError, RunId, StopReason};

use super::Strategy;
use crate::swarm::{
    check::{Attempt, briefing},
    crew::{Outcome, SwarmState, WorkerResult},
    wording::{extended, quoted, share, shortened, varied},
};

const MEND: &str = include_str!("../../../../prompts/mend.md");
const AT_ONCE: u32 = 3;
const AT_ONCE_IF_FAST: u32 = 8;
const FAILURES_SHOWN: usize = 3;

#[derive(Default)]
pub(super) struct Verify {
    /// The latest that differ from each other, oldest first.
    attempts: VecDeque<Attempt>,
}

impl Verify {
    fn prompt(&self, crew: &SwarmState) -> Prompt {
        let most = share(&crew.job.prompt, crew.window, 2 * self.attempts.len());
        let quote = |attempt: &Attempt| {
            quoted("failed_attempt", &shortened(&attempt.candidate, most)) + &attempt.feedback(most)
        };
        let failures: String = self.attempts.iter().map(quote).collect();
        let mend = if failures.is_empty() { "" } else { MEND };
        let briefing = crew.job.check.as_deref().map(briefing).unwrap_or_default();
        extended(varied(crew.job.prompt.clone()), [&*failures, mend, &briefing])
    }
}

impl Strategy for Verify {
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        if self.attempts.back().is_some_and(|attempt| attempt.checked.passed) {
            return Some(StopReason::Verified);
        }
        let at_once = if crew.job.pace == Some(Pace::Fast) { AT_ONCE_IF_FAST } else { AT_ONCE };
        while crew.in_flight < at_once && crew.samples_left() > 0 && !crew.is_starved() {
            crew.sample(self.prompt(crew));
        }
        crew.exhausted()
    }

    fn on_result(
        &mut self,
        _: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        let Ok(report) = report else { return };
        let Some(attempt) = Attempt::of(&report) else {
            return crew.tell(format!("Reply {} gives no candidate.", crew.drawn));
        };
        crew.events.push(attempt.event());
        self.attempts.retain(|earlier| earlier.candidate != attempt.candidate);
        self.attempts.push_back(attempt);
        if self.attempts.len() > FAILURES_SHOWN {
            self.attempts.pop_front();
        }
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        let last = self.attempts.back().ok_or_else(|| crew.why_no_answer())?;
        Ok(last.outcome(reason, crew))
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{Check, Job, StrategyName};

    use crate::swarm::strategies::rehearsal::{job, play};

    #[test]
    fn a_command_that_cannot_run_ends_the_drawing() {
        for (exit_code, workers) in [("127", 5), ("126", 5), ("1", 40)] {
            let job = Job { check: Some(Check::default().into()), ..job(StrategyName::Verify, 40) };
            let (result, started) = play(job, |_| exit_code.into());
            assert_eq!((result.unwrap().verified, started), (Some(false), workers));
        }
    }
}
