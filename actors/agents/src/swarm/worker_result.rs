//! `WorkerResult`, which is a worker's reply as a strategy sees it.

use ghostswarm_protocol::{Checked, Job, RunId, Tokens};

use super::answer::Answer;

#[derive(Clone)]
pub(super) struct WorkerResult {
    pub worker: RunId,
    pub text: String,
    /// Whether the reply ran out of output tokens.
    pub truncated: bool,
    /// The tokens that the worker wrote, thinking included. The number is unknown if the worker may
    /// have been charged for a lost call.
    pub tokens: Option<Tokens>,
    /// The result of the job's check, if the job has one and the reply holds a candidate.
    pub check: Option<Checked>,
    /// Why the reply does not meet the job's `response_format`.
    pub invalid: Option<String>,
}

impl WorkerResult {
    /// Returns the answer that this reply votes for.
    pub fn answer(&self, job: &Job) -> Option<Answer> {
        match self.invalid {
            Some(_) => None,
            None if job.prompt.sampling.structured() => {
                Answer::of_json(&self.text, job.strategy.vote_on())
            }
            None => Answer::of(&self.text, self.truncated),
        }
    }
}
