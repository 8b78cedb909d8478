//! Counts a job's workers by how they ended, and keeps the latest error of each kind.

use std::collections::HashSet;

use ghostswarm_protocol::{Checked, ErrorCode, Event, Output, RunError, RunId, WorkerOutput};
use ghostswarm_runs::run::Ended;

use super::worker_result::WorkerResult;

/// Failed workers are not replaced while this many have failed in a row.
const MAX_FAILURES_IN_A_ROW: u32 = 5;
/// Bash's exit codes for a command that it cannot run, or cannot find.
const CANNOT_RUN: [i32; 2] = [126, 127];
/// When this many checks in a row cannot run and give the same output, the check itself is broken.
const MAX_UNRUNNABLE_CHECKS: u32 = 3;

#[derive(Default)]
pub(super) struct Counters {
    /// The workers that were requested and have not ended.
    pub in_flight: u32,
    /// The workers in flight that plan, judge or merge. They do not count as samples.
    auxiliary: HashSet<RunId>,
    /// The samples that have replied, including those that gave no answer.
    pub drawn: u32,
    /// The samples that ran out of output tokens.
    pub truncated: u32,
    /// The samples that are complete, but do not meet the `response_format`.
    pub invalid: u32,
    /// The workers that failed for any reason but the budget.
    pub failed: u32,
    /// The workers whose model refused to answer.
    pub refusers: HashSet<RunId>,
    /// The mean log-probability of the latest sample.
    pub last_logprob: Option<f64>,
    failed_in_a_row: u32,
    unrunnable_checks: UnrunnableChecks,
    pub last_errors: LastErrors,
}

/// The errors that can explain why a job has no answer.
#[derive(Default)]
pub(super) struct LastErrors {
    /// Why the last invalid sample does not meet the `response_format`.
    pub invalid: Option<String>,
    pub failure: Option<RunError>,
    /// Set once the job has run out of tokens, money or time.
    pub budget: Option<RunError>,
}

#[derive(Default)]
struct UnrunnableChecks {
    last_check: Option<Checked>,
    in_a_row: u32,
}

impl UnrunnableChecks {
    fn record(&mut self, checked: &Checked) {
        let cannot_run = checked.exit_code.is_some_and(|code| CANNOT_RUN.contains(&code));
        let is_repeat = self.last_check.replace(checked.clone()).as_ref() == Some(checked);
        self.in_a_row = match (cannot_run, is_repeat) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => self.in_a_row + 1,
        };
    }
}

impl Counters {
    pub fn start_sample(&mut self) {
        self.in_flight += 1;
    }

    pub fn start_auxiliary(&mut self, worker: RunId) {
        self.in_flight += 1;
        self.auxiliary.insert(worker);
    }

    /// Counts the end of a worker and returns its result. Anything that the user should be told is
    /// added to `events`.
    pub fn record(
        &mut self,
        Ended { id: worker, usage, result }: Ended,
        events: &mut Vec<Event>,
    ) -> Result<WorkerResult, RunError> {
        self.in_flight -= 1;
        let is_sample = !self.auxiliary.remove(&worker);
        let error = match result {
            Ok(Output::Worker(output)) => {
                let WorkerOutput { text, truncated, check, invalid, refused, node, logprob, calls } =
                    output;
                self.refusers.extend(refused.then(|| worker.clone()));
                let tokens =
                    (!usage.estimated || usage.calls == 1).then_some(usage.completion_tokens);
                let result = WorkerResult {
                    worker,
                    is_sample,
                    number: self.drawn + u32::from(is_sample),
                    text,
                    truncated,
                    tokens,
                    check,
                    invalid,
                    node,
                    usd: usage.usd,
                    logprob,
                    calls,
                };
                self.record_reply(&result, events);
                return Ok(result);
            }
            Ok(_) => RunError::internal("a worker gave another kind of result"),
            Err(error) => error,
        };
        if error.code == ErrorCode::BudgetExceeded {
            self.last_errors.budget = Some(error.clone());
        } else {
            self.failed += 1;
            self.failed_in_a_row += 1;
            self.last_errors.failure = Some(error.clone());
        }
        events.push(Event::WorkerFailed { worker, error: error.clone() });
        Err(error)
    }

    fn record_reply(&mut self, result: &WorkerResult, events: &mut Vec<Event>) {
        self.failed_in_a_row = 0;
        if result.is_sample {
            self.drawn += 1;
            self.last_logprob = result.logprob;
            if result.truncated {
                self.truncated += 1;
            } else if result.invalid.is_some() {
                self.invalid += 1;
                self.last_errors.invalid.clone_from(&result.invalid);
            }
        }
        if let Some(checked) = &result.check {
            self.unrunnable_checks.record(checked);
            if self.unrunnable_checks.in_a_row == MAX_UNRUNNABLE_CHECKS {
                let message = "The check's command cannot run, so no more candidates are drawn.";
                events.push(Event::Progress { message: message.into() });
            }
        }
    }

    /// Returns the number of samples that have replied or are in flight.
    pub fn samples_taken(&self) -> u32 {
        self.drawn + self.in_flight - self.auxiliary.len() as u32
    }

    /// Whether the latest workers suggest that the next ones would fail too.
    pub fn keeps_failing(&self) -> bool {
        self.failed_in_a_row >= MAX_FAILURES_IN_A_ROW
            || self.unrunnable_checks.in_a_row >= MAX_UNRUNNABLE_CHECKS
    }
}
