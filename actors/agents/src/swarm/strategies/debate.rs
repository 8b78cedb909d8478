//! The `debate` strategy: workers answer independently, then read each other's replies and revise
//! their own. Their last answers are put to a vote.

use ghostswarm_protocol::{Job, Prompt, RunError, RunId, Stop, StopReason, VoteSpec};

use super::strategy::Strategy;
use crate::swarm::{
    answer::{Answer, Form},
    judge::Judge,
    prompts::{extended, quoted, shortened, tokens_per_quotation, vote_prompt},
    result_builder::{Outcome, ResultBuilder},
    state::{Placement, SwarmState},
    tally::Tally,
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../../prompts/debate.md");
const DEBATERS: u32 = 3;

#[derive(Default)]
struct Debater {
    worker: Option<RunId>,
    /// The debater's last reply that had an answer. A later reply without one does not replace it.
    position: Option<(Answer, WorkerResult)>,
}

pub(super) struct Debate {
    debaters: Vec<Debater>,
    /// The debaters' names if they are the agents of a team, and otherwise empty.
    agent_names: Vec<String>,
    round: u32,
    tally: Tally,
    /// Why the rounds ended, once they have. The job may still wait for a judge.
    stop_reason: Option<StopReason>,
    judge: Option<Judge>,
    /// Whether a judge has been asked about this round's answers.
    is_compared: bool,
    /// Whether a judge has given no usable ruling, so that another is of no use between rounds.
    has_judge_failed: bool,
    judged: bool,
}

impl Debate {
    pub fn new(spec: &VoteSpec, state: &SwarmState) -> Self {
        // A job with few samples has fewer debaters, so that samples are left for revising.
        let debaters = match spec.agents.len() {
            0 => (state.job.samples / 2).clamp(2, DEBATERS).min(state.job.samples),
            agents => agents as u32,
        };
        Self {
            debaters: (0..debaters).map(|_| Debater::default()).collect(),
            agent_names: spec.agents.iter().map(|agent| agent.name.clone()).collect(),
            round: 0,
            tally: Tally::default(),
            stop_reason: None,
            judge: None,
            is_compared: false,
            has_judge_failed: false,
            judged: false,
        }
    }

    fn is_team(&self) -> bool {
        !self.agent_names.is_empty()
    }

    fn reason_to_stop(&self, state: &SwarmState) -> Option<StopReason> {
        let (leader_votes, all) = (self.tally.count(0), self.debaters.len() as u32);
        // An agent's own node may stay down, so a team does not wait for all agents to agree.
        let present = if self.is_team() { self.tally.votes.max(2).min(all) } else { all };
        if leader_votes == present && state.job.stop == Stop::Early {
            Some(StopReason::Decided)
        } else if self.round == Job::DEBATE_ROUNDS && !state.is_out_of_budget() {
            Some(if leader_votes * 2 > all { StopReason::Decided } else { StopReason::Undecided })
        } else {
            state.exhausted()
        }
    }

    /// Whether answers that differ as text may agree in meaning, and another round could be saved.
    fn may_agree_in_meaning(&self, state: &SwarmState) -> bool {
        let mut positions = self.debaters.iter().flat_map(|debater| &debater.position);
        let is_wordy = |answer: &Answer| match answer.form() {
            Form::Exact => false,
            Form::Phrase => answer.spelling.contains(' '),
            Form::Prose => true,
        };
        state.job.stop == Stop::Early
            && !self.has_judge_failed
            && self.tally.count(0) < self.tally.votes
            && positions.any(|(answer, _)| is_wordy(answer))
    }

    fn open_round(&mut self, state: &mut SwarmState) {
        self.round += 1;
        (self.is_compared, self.judged) = (false, false);
        state.progress(match self.round {
            1 => format!("Round 1: {} debaters answer alone.", self.debaters.len()),
            round => format!("Round {round}: each reads the others' replies, and revises."),
        });
        for index in (0..self.debaters.len()).rev().take(state.samples_left() as usize) {
            let prompt = self.prompt(index, state);
            self.debaters[index].worker = Some(match self.is_team() {
                true => state.ask_agent(index, prompt),
                false => state.sample_on(
                    Placement { model_index: Some(index as u32), ..Placement::default() },
                    prompt,
                ),
            });
        }
    }

    fn prompt(&self, index: usize, state: &SwarmState) -> Prompt {
        let prompt = vote_prompt(&state.job.prompt);
        let max_tokens = tokens_per_quotation(&prompt, state.window, self.debaters.len());
        let quote = |(other, debater): (usize, &Debater)| {
            let tag = match self.agent_names.get(other) {
                _ if other == index => "your_reply".into(),
                Some(name) => format!("other_reply agent=\"{name}\""),
                None => "other_reply".into(),
            };
            Some(quoted(&tag, &shortened(&debater.position.as_ref()?.1.text, max_tokens)))
        };
        let replies: String = self.debaters.iter().enumerate().filter_map(quote).collect();
        if replies.is_empty() { prompt } else { extended(prompt, [&*replies, INSTRUCTIONS]) }
    }
}

impl Strategy for Debate {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if state.in_flight() == 0 && self.stop_reason.is_none() {
            if !self.is_compared && self.may_agree_in_meaning(state) {
                (self.is_compared, self.judge) = (true, Judge::request(&self.tally, state));
                if self.judge.is_some() {
                    return None;
                }
            }
            self.stop_reason = self.reason_to_stop(state);
            match self.stop_reason {
                None => self.open_round(state),
                Some(_) if self.tally.count(0) == 1 && !self.is_compared => {
                    self.judge = Judge::request(&self.tally, state)
                }
                Some(_) => {}
            }
        }
        let reason = if self.judged { Some(StopReason::Decided) } else { self.stop_reason };
        reason.filter(|_| self.judge.is_none())
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        if let Some(judge) = self.judge.take_if(|judge| judge.worker == *worker) {
            self.judged = judge.apply_ruling(result.ok(), &mut self.tally, state);
            self.has_judge_failed = !self.judged;
            return;
        }
        let debater = self.debaters.iter_mut().find(|each| each.worker.as_ref() == Some(worker));
        let (Some(debater), Ok(result)) = (debater, result) else { return };
        let (answer, sample) = (result.answer(&state.job), result.number);
        if let Some(answer) = answer.clone() {
            debater.position = Some((answer, result));
        }
        self.tally = Tally::default();
        // Count from the last debater, which is the one that revises when samples are too few for
        // all.
        for (answer, result) in self.debaters.iter().rev().flat_map(|debater| &debater.position) {
            self.tally.add(answer.clone(), result, None);
        }
        state.emit(self.tally.event(worker.clone(), sample, answer.as_ref()));
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let mut outcome = builder.vote_outcome(&self.tally)?;
        outcome.output.judged = self.judged;
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{StopReason, StrategyName};

    use crate::swarm::strategies::simulation::{job, quotations, simulate};

    #[test]
    fn a_debate_ends_as_soon_as_all_agree() {
        let (result, _) = simulate(job(StrategyName::Debate, 40), |_| "Final answer: 1".into());
        let output = result.unwrap();
        assert_eq!((output.samples_used, output.stop_reason), (3, StopReason::Decided));
    }

    #[test]
    fn a_debate_ends_when_all_agree_in_other_words() {
        let mut views = ["Rent for now", "Go on renting", "Do not buy yet"].into_iter();
        let (result, started) = simulate(job(StrategyName::Debate, 40), |_| match views.next() {
            Some(view) => format!("{view}.\nFinal answer: {view}"),
            None => "Groups: [1, 2, 3]\nBest: 2".into(),
        });
        let output = result.unwrap();
        assert_eq!((&*output.text, output.stop_reason), ("Go on renting.", StopReason::Decided));
        assert_eq!(started, 4);
    }

    #[test]
    fn debaters_that_never_change_their_minds_vote_after_four_rounds() {
        let mut first = [2, 1, 1].into_iter().map(|answer| format!("Final answer: {answer}"));
        let (result, _) = simulate(job(StrategyName::Debate, 40), |work| {
            quotations(work, "your_reply").pop().or_else(|| first.next()).unwrap()
        });
        let output = result.unwrap();
        assert_eq!((output.samples_used, &*output.answer, output.votes[0].count), (12, "1", 2));
    }
}
