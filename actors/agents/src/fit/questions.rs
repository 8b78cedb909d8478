//! The jobs by which a fit asks its tasks, and the answers that earlier fits have paid for.

use std::collections::HashMap;

use ghostswarm_cascades::{MAX_STEPS, Reply};
use ghostswarm_protocol::{
    Fit, FitNode, Job, Message, Output, Owner, Role, RunError, Usage, to_json,
};
use ghostswarm_store::{Store, answers};
use sha2::{Digest, Sha256};

use crate::swarm::{grade, graded_text};

const LOOKUPS_PER_READ: usize = 1000;

/// The indexes of a task and of a source.
pub(super) type Question = (usize, usize);

/// What one call gave.
#[derive(Default)]
pub(super) struct Sample {
    pub text: Option<String>,
    pub logprob: Option<f64>,
    pub usage: Usage,
}

impl Sample {
    pub fn of(output: Option<Output>, usage: Usage) -> Self {
        match output {
            Some(Output::Swarm(output)) => {
                Self { logprob: output.logprob, text: Some(graded_text(output)), usage }
            }
            _ => Self { usage, ..Self::default() },
        }
    }
}

pub(super) type Samples = HashMap<Question, Sample>;

pub(super) struct Questions<'a> {
    pub fit: &'a Fit,
    /// The fit's nodes, or its only node once for each sample.
    pub sources: Vec<&'a FitNode>,
    /// The hash of the job and of each task.
    task_hashes: Vec<Sha256>,
}

impl<'a> Questions<'a> {
    pub fn new(fit: &'a Fit) -> Self {
        let sources = match &fit.nodes[..] {
            [only] => vec![only; MAX_STEPS],
            nodes => nodes.iter().collect(),
        };
        let of_job = Sha256::new().chain_update(to_json(&fit.settings));
        let hashes = fit.tasks.iter().map(|it| of_job.clone().chain_update(to_json(&it.task)));
        Self { fit, sources, task_hashes: hashes.collect() }
    }

    /// Identifies an answer by its job, task, node, model and sample number.
    pub fn digest(&self, (task, source): Question) -> String {
        let FitNode { node, model, .. } = self.sources[source];
        let sample = if self.fit.nodes.len() == 1 { source } else { 0 };
        let hash = self.task_hashes[task].clone().chain_update(to_json(&(node, model, sample)));
        hex::encode(hash.finalize())
    }

    pub fn job(&self, (task, source): Question) -> Job {
        let mut job = Job { node: Some(self.sources[source].node.clone()), ..self.fit.job.clone() };
        job.prompt.messages.pop();
        job.prompt.messages.push(Message::new(Role::User, &self.fit.tasks[task].task));
        job.prompt.wants_logprobs = true;
        job
    }

    /// Returns the answers to these questions that are already stored.
    pub async fn kept(
        &self,
        store: &Store,
        owner: &Owner,
        questions: &[Question],
    ) -> Result<Samples, RunError> {
        let mut kept = Samples::new();
        for some in questions.chunks(LOOKUPS_PER_READ) {
            let digests: Vec<_> = some.iter().map(|it| (*it, self.digest(*it))).collect();
            let owner = owner.clone();
            let found = store.read(move |db| {
                let mut found = Vec::new();
                for (question, digest) in digests {
                    let job = answers::get(db, &owner, &digest)?;
                    found.extend(job.map(|job| (question, Sample::of(job.output, job.usage))));
                }
                Ok(found)
            });
            kept.extend(found.await?);
        }
        Ok(kept)
    }

    /// Grades the replies of these sources to a task. A call that failed counts as a blank reply.
    pub fn replies(&self, task: usize, sources: &[usize], samples: &Samples) -> Vec<Reply> {
        let blank = Sample::default();
        let given: Vec<_> =
            sources.iter().map(|it| samples.get(&(task, *it)).unwrap_or(&blank)).collect();
        let texts: Vec<_> = given.iter().map(|sample| sample.text.as_deref()).collect();
        let grades = grade(&self.job((task, 0)), &texts, &self.fit.tasks[task].expected);
        let replies = sources.iter().zip(given).zip(grades).map(|((source, sample), grade)| {
            let Usage { prompt_tokens, completion_tokens, calls, estimated, usd, .. } =
                sample.usage;
            // A kept answer may have been bought at another price than today's.
            let price = self.sources[*source].price;
            let usd = price.map_or(usd, |price| price.of(prompt_tokens, completion_tokens));
            let is_known = calls == 1 || calls > 1 && !estimated;
            Reply {
                reading: ghostswarm_cascades::Reading {
                    answer: grade.number,
                    output_tokens: is_known.then_some(completion_tokens),
                    logprob: sample.logprob,
                },
                is_right: grade.is_right,
                tokens: (prompt_tokens + completion_tokens) as f64,
                usd: usd.into(),
            }
        });
        replies.collect()
    }
}

/// Lists a question for each of these tasks and sources, task by task.
pub(super) fn all_of(tasks: std::ops::Range<usize>, sources: &[usize]) -> Vec<Question> {
    tasks.flat_map(|task| sources.iter().map(move |source| (task, *source))).collect()
}
