//! `WorkerResult`, which is a worker's reply as a strategy sees it.

use ghostswarm_memory::without_recall;
use ghostswarm_protocol::{
    Checked, Job, Prompt, ProposedCalls, Role, RunId, Tokens, Usd, structured::schema_in,
};
use serde_json::Value;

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
        match &self.invalid {
            Some(_) => None,
            None if job.prompt.sampling.structured() => structured_answer(job, &self.text),
            None => Answer::to_task(&task_text(&job.prompt), &self.text, self.truncated),
        }
    }
}

/// Reads the voted fields of a reply to a job that has a `response_format`.
pub(super) fn structured_answer(job: &Job, reply: &str) -> Option<Answer> {
    let schema = job.prompt.sampling.response_format.as_ref().and_then(schema_in);
    let (task, schema) = (task_text(&job.prompt), schema.unwrap_or(&Value::Null));
    Answer::of_json(&task, reply, schema, job.strategy.vote_on())
}

/// Returns the instructions and the question, either of which may list the possible answers.
pub(super) fn task_text(prompt: &Prompt) -> String {
    let system = prompt.messages.first().filter(|message| message.role == Role::System);
    let (system, question) = (system.map(|message| message.content.text()), prompt.question());
    [without_recall(&system.unwrap_or_default()), without_recall(&question)].join("\n\n")
}
