//! The `synthesize` strategy: workers each write a draft, and one call writes the reply from them.
//! This is Mixture-of-Agents (Wang et al., 2024) with one layer.

use ghostswarm_protocol::{RunError, RunId, StopReason};

use super::strategy::Strategy;
use crate::swarm::{
    drafts::Drafts,
    prompts::{extended, quoted, room_per_quotation, shortened},
    reply_text::for_reader,
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../../prompts/synthesize.md");

pub(super) struct Synthesize {
    drafts: Drafts,
    writer: Option<RunId>,
    reply: Option<WorkerResult>,
}

impl Synthesize {
    pub fn new(state: &SwarmState) -> Self {
        Self { drafts: Drafts::new(state), writer: None, reply: None }
    }
}

impl Strategy for Synthesize {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.writer.is_some() {
            let reason = match self.reply {
                Some(_) => StopReason::Merged,
                None => state.budget_or(StopReason::Undecided),
            };
            return (state.in_flight() == 0).then_some(reason);
        }
        if !self.drafts.draw(state) {
            return None;
        }
        let drafts = self.drafts.distinct();
        if drafts.is_empty() || state.workers_would_fail() {
            return Some(state.budget_or(StopReason::Undecided));
        }
        let max_tokens = room_per_quotation(&state.job.prompt, state.window, drafts.len());
        let quote = |draft: &&WorkerResult| {
            quoted("draft", &shortened(&for_reader(&draft.text), max_tokens))
        };
        let quotations: String = drafts.iter().map(quote).collect();
        state.progress("Writing the reply from the drafts.");
        let prompt = extended(state.job.prompt.clone(), [&*quotations, INSTRUCTIONS]);
        self.writer = Some(state.streamed_auxiliary_call(prompt));
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        let Ok(result) = result else { return };
        if self.writer.as_ref() != Some(worker) {
            return self.drafts.add(result, state);
        }
        // A whole draft is better than a reply that was cut off, unless the client has read that.
        let may_be_cut = state.is_streaming || self.drafts.are_all_cut_off();
        let is_usable = result.invalid.is_none() && !result.text.trim().is_empty();
        self.reply = (is_usable && (may_be_cut || !result.truncated)).then_some(result);
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let mut outcome = self.drafts.outcome(self.reply.as_ref(), builder)?;
        if self.reply.is_some() {
            // The reply may refer to a file that any draft's worker made.
            outcome.authors.extend(outcome.output.drafts.iter().map(|it| it.run_id.clone()));
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::StrategyName;

    use super::*;
    use crate::swarm::strategies::simulation::{job, quotations, simulate};

    #[test]
    fn one_call_writes_the_reply_and_a_draft_stands_in_if_it_fails() {
        for (written, text, reason) in [
            ("Whole", "Whole", StopReason::Merged),
            ("!", "A", StopReason::Undecided),
            ("Half~", "A", StopReason::Undecided),
            ("$", "A", StopReason::Budget),
        ] {
            let mut drafts = ["A", "B", "C"].into_iter();
            let (result, started) = simulate(job(StrategyName::Synthesize, 40), |work| {
                let sees_all = quotations(work, "draft") == ["A", "B", "C"];
                if sees_all { written } else { drafts.next().unwrap() }.into()
            });
            let output = result.unwrap();
            assert_eq!((&*output.text, output.stop_reason, started), (text, reason, 4));
        }
    }
}
