//! The `best` strategy: workers each write the whole reply, and a judge chooses one.

use ghostswarm_protocol::{RunError, RunId, StopReason};

use super::strategy::Strategy;
use crate::swarm::{
    choice::Choice,
    drafts::Drafts,
    reply_text::for_reader,
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../../prompts/choose_draft.md");

pub(super) struct Best {
    drafts: Drafts,
    judge: Option<Choice>,
    chosen: Option<RunId>,
}

impl Best {
    pub fn new(state: &SwarmState) -> Self {
        Self { drafts: Drafts::new(state), judge: None, chosen: None }
    }
}

impl Strategy for Best {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.judge.is_some() {
            let reason = match self.chosen {
                Some(_) => StopReason::Decided,
                None => state.budget_or(StopReason::Undecided),
            };
            return (state.in_flight() == 0).then_some(reason);
        }
        if !self.drafts.draw(state) {
            return None;
        }
        let drafts = self.drafts.distinct();
        if drafts.len() == 1 {
            return Some(state.budget_or(StopReason::Decided));
        }
        // The limit that cut off every draft would cut off the judge too.
        if self.drafts.are_all_cut_off() || state.workers_would_fail() {
            return Some(state.budget_or(StopReason::Undecided));
        }
        let texts = drafts.iter().map(|draft| (draft.worker.clone(), for_reader(&draft.text)));
        self.judge = Some(Choice::request(texts.collect(), INSTRUCTIONS, state));
        None
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        if let Some(judge) = self.judge.as_ref().filter(|judge| judge.worker == *worker) {
            self.chosen = judge.chosen(result.ok(), state);
        } else if let Ok(draft) = result {
            self.drafts.add(draft, state);
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let is_chosen = |draft: &&WorkerResult| self.chosen.as_ref() == Some(&draft.worker);
        let chosen = self.drafts.distinct().into_iter().find(is_chosen);
        let mut outcome = self.drafts.outcome(chosen, builder)?;
        outcome.output.judged = chosen.is_some();
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::StrategyName;

    use super::*;
    use crate::swarm::strategies::simulation::{job, quotations, simulate};

    #[test]
    fn the_judge_chooses_among_the_complete_drafts() {
        let mut drafts = ["Poor", "!", "Good", "Fair"].into_iter();
        let (result, started) = simulate(job(StrategyName::Best, 40), |work| {
            assert!(!format!("{:?}", work.prompt).contains("Final answer"));
            match quotations(work, "reply").iter().position(|draft| draft == "Good") {
                Some(index) => format!("It is good.\nBest: {}", index + 1),
                None => drafts.next().unwrap().into(),
            }
        });
        let output = result.unwrap();
        assert_eq!((&*output.text, output.judged, started), ("Good", true, 5));
        let chosen: Vec<_> = output.drafts.iter().map(|draft| draft.chosen).collect();
        assert_eq!(chosen, [false, true, false]);
    }

    #[test]
    fn without_a_ruling_the_reply_is_still_a_draft() {
        for (replies, text, reason, calls) in [
            (&["A", "A", "A"][..], "A", StopReason::Decided, 3),
            (&["A~", "B", "C~"], "B", StopReason::Decided, 3),
            (&["A~", "B~", "C~"], "A~", StopReason::Undecided, 3),
            (&["A", "B", "B", "Best: 9"], "B", StopReason::Undecided, 4),
            (&["A", "B", "C", "!"], "A", StopReason::Undecided, 4),
        ] {
            let mut replies = replies.iter();
            let (result, started) =
                simulate(job(StrategyName::Best, 40), |_| replies.next().unwrap().to_string());
            let output = result.unwrap();
            assert_eq!((&*output.text, output.stop_reason, started), (text, reason, calls));
            assert_eq!(output.truncated, text.ends_with('~'));
        }
    }
}
