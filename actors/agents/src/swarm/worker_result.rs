//! `WorkerResult`, which is a worker's reply as a strategy sees it.

use ghostswarm_protocol::{Checked, Job, ProposedCalls, RunId, Tokens, Usd};

use super::answer::Answer;

#[derive(Clone)]
pub(super) struct WorkerResult {
    pub worker: RunId,
    /// Whether the worker gave a sample, and did not plan, judge or merge.
    pub is_sample: bool,
    /// How many samples had replied when this result arrived, itself included.
    pub number: u32,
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
    /// The node that wrote the reply.
    pub node: Option<String>,
    /// What all of the worker's calls cost.
    pub usd: Usd,
    /// The mean log-probability of the reply's tokens, if the node reported them.
    pub logprob: Option<f64>,
    /// The calls of the client's tools that the reply makes. A strategy never gets such a reply.
    pub calls: Option<Box<ProposedCalls>>,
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
