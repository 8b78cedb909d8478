//! `Drafts`, the whole replies from which `best` and `synthesize` start.

use std::sync::Arc;

use ghostswarm_protocol::{Draft, Prompt, RunError, Stop};

use super::{
    answer::{Answer, Form},
    choice::MAX_CANDIDATES,
    prompts::randomized,
    reply_text::for_reader,
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const MIN_DRAFTS: u32 = 3;

pub(super) struct Drafts {
    prompt: Arc<Prompt>,
    wanted: u32,
    /// How many workers have replied, whether or not with a draft that can be used.
    replies: u32,
    usable: Vec<WorkerResult>,
}

impl Drafts {
    /// Successive samples rotate through the pool's models, so each model writes a draft.
    pub fn new(state: &SwarmState) -> Self {
        let wanted = match state.job.stop {
            Stop::Early => state.models.max(MIN_DRAFTS),
            Stop::Never => state.job.samples,
        };
        Self {
            prompt: randomized(state.job.prompt.clone()).into(),
            wanted: wanted.min(MAX_CANDIDATES as u32),
            replies: 0,
            usable: Vec::new(),
        }
    }

    /// Requests the drafts that are still needed, and returns whether all have arrived.
    pub fn draw(&self, state: &mut SwarmState) -> bool {
        while self.replies + state.in_flight() < self.wanted
            && state.samples_left() > 0
            && !state.workers_would_fail()
        {
            state.sample(self.prompt.clone());
        }
        state.in_flight() == 0
    }

    pub fn add(&mut self, result: WorkerResult, state: &mut SwarmState) {
        self.replies += 1;
        let is_usable = result.invalid.is_none() && !result.text.trim().is_empty();
        let status = if is_usable { "written" } else { "of no use" };
        state.progress(format!("Draft {} is {status}.", result.number));
        self.usable.extend(is_usable.then_some(result));
    }

    /// Returns the distinct drafts. Those that were cut off count only if all were.
    pub fn distinct(&self) -> Vec<&WorkerResult> {
        let mut distinct = Vec::<&WorkerResult>::new();
        for draft in self.candidates() {
            if distinct.iter().all(|other| other.text.trim() != draft.text.trim()) {
                distinct.push(draft);
            }
        }
        distinct
    }

    pub fn are_all_cut_off(&self) -> bool {
        self.usable.iter().all(|draft| draft.truncated)
    }

    fn candidates(&self) -> impl DoubleEndedIterator<Item = &WorkerResult> {
        let are_all_cut_off = self.are_all_cut_off();
        self.usable.iter().filter(move |draft| are_all_cut_off || !draft.truncated)
    }

    /// Returns the draft to use if no model chooses: the one that most workers wrote, and among
    /// equals the first to arrive.
    pub fn fallback(&self) -> Option<&WorkerResult> {
        let copies = |draft: &&WorkerResult| {
            self.usable.iter().filter(|other| other.text.trim() == draft.text.trim()).count()
        };
        self.candidates().rev().max_by_key(copies)
    }

    /// Builds the result whose reply is `chosen`, or else the fallback.
    pub fn outcome(
        &self,
        chosen: Option<&WorkerResult>,
        builder: &ResultBuilder<'_>,
    ) -> Result<Outcome, RunError> {
        let reply = chosen.or(self.fallback()).ok_or_else(|| builder.no_answer_error())?;
        let answer = match Answer::marked(&reply.text, reply.truncated) {
            _ if builder.job.prompt.sampling.structured() => reply.text.clone(),
            Some(answer) if answer.form() != Form::Prose => answer.spelling,
            _ => for_reader(&reply.text).trim().to_owned(),
        };
        let mut output = builder.output(answer, reply.text.clone());
        let describe = |draft: &WorkerResult| Draft {
            run_id: draft.worker.clone(),
            node: draft.node.clone(),
            usd: draft.usd,
            logprob: draft.logprob,
            chosen: draft.worker == reply.worker,
        };
        output.drafts = self.usable.iter().map(describe).collect();
        output.truncated = reply.truncated;
        Ok(Outcome { output, authors: vec![reply.worker.clone()] })
    }
}
