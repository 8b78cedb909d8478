//! `Choice`, one model call that picks the best of several texts.

use ghostswarm_protocol::RunId;
use sha2::{Digest, Sha256};

use super::{
    judge::best,
    prompts::{extended, quoted, shortened, tokens_per_quotation, without_reply_limits},
    state::SwarmState,
    worker_result::WorkerResult,
};

/// A judge is shown at most this many texts.
pub(super) const MAX_CANDIDATES: usize = 16;

pub(super) struct Choice {
    pub worker: RunId,
    /// The authors of the texts, in the order in which the judge saw them.
    authors: Vec<RunId>,
}

impl Choice {
    /// Requests the call. Each candidate is a worker and its text.
    pub fn request(
        mut candidates: Vec<(RunId, String)>,
        instructions: &str,
        state: &mut SwarmState,
    ) -> Self {
        candidates.truncate(MAX_CANDIDATES);
        // Judges favour some positions, and short replies arrive first. A worker's id holds its
        // job's random id, so this order is shuffled, and is the same in a replay.
        candidates.sort_by_cached_key(|(author, _)| Sha256::digest(author.as_str()).to_vec());
        let max_tokens = tokens_per_quotation(&state.job.prompt, state.window, candidates.len());
        let replies: String = (1..)
            .zip(&candidates)
            .map(|(n, (_, text))| quoted(&format!("reply {n}"), &shortened(text, max_tokens)))
            .collect();
        state.progress(format!("A judge chooses among {}.", candidates.len()));
        let prompt = extended(without_reply_limits(&state.job.prompt), [&*replies, instructions]);
        let authors = candidates.into_iter().map(|(author, _)| author).collect();
        Self { worker: state.auxiliary_call(prompt), authors }
    }

    /// Returns the author of the chosen text, or `None` if the judge's reply cannot be used.
    pub fn chosen(&self, result: Option<WorkerResult>, state: &mut SwarmState) -> Option<RunId> {
        let number = result.filter(|result| !result.truncated).and_then(|it| best(&it.text));
        let chosen = number.and_then(|number| self.authors.get(number.checked_sub(1)?));
        state.progress(match chosen {
            Some(_) => "The judge has chosen.",
            None => "The judge gave no usable ruling.",
        });
        chosen.cloned()
    }
}
