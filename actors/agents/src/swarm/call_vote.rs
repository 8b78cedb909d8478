//! `CallVote`, which decides whether a job ends in a call of one of the client's tools, and in
//! which.
//!
//! It watches the results of any strategy, and does nothing until a worker proposes a call. From
//! then on it holds the results back and draws samples of its own, until a call or a text has won.
//! If a text wins, the strategy gets the results and goes on without the client's tools.

use std::sync::Arc;

use ghostswarm_protocol::{
    ErrorCode, RunError, RunId, Stop, StopReason, StrategyName, SwarmOutput, VoteCount, excerpt,
    to_json,
};
use serde_json::Value;

use super::{
    answer::{Answer, Form},
    call_ballots::{Calls, FieldVotes, FreeText},
    choice::Choice,
    prompts::{open_prompt, randomized, vote_prompt},
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    stop_rule::StopRule,
    tally::Tally,
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/choose_call.md");
/// Written replies never match each other, so they all vote for this.
const WRITTEN_REPLY: &str = "a written reply";
const SHOWN_CHARS: usize = 100;

pub(super) type WorkerEnd = (RunId, Result<WorkerResult, RunError>);

pub(super) enum CallDecision {
    /// A worker is in flight.
    Wait,
    Stop(StopReason),
    /// The strategy goes on, after it has been given these results.
    Resume(Vec<WorkerEnd>),
}

#[derive(Default)]
enum Stage {
    #[default]
    Watching,
    Voting,
    /// A call has won for this reason. The judge, if any, chooses its free text.
    Called(StopReason, Option<Choice>),
    TextWon,
}

#[derive(Default)]
pub(super) struct CallVote {
    stage: Stage,
    /// The replies that propose calls with readable arguments.
    proposals: Vec<(WorkerResult, Calls)>,
    /// The replies that answer in text, each with what it votes for.
    texts: Vec<(WorkerResult, Answer)>,
    free_text: FreeText,
    held: Vec<WorkerEnd>,
    chosen_by_judge: Option<RunId>,
}

impl CallVote {
    /// Notes how a worker ended. Returns the result if the strategy should have it now.
    pub fn on_result(&mut self, ended: WorkerEnd, state: &mut SwarmState) -> Option<WorkerEnd> {
        match &self.stage {
            _ if !state.job.prompt.may_call_tools() => return Some(ended),
            Stage::TextWon => return Some(ended),
            Stage::Called(_, judge) => {
                self.chosen_by_judge = judge.as_ref()?.chosen(ended.1.ok(), state);
                return None;
            }
            Stage::Watching | Stage::Voting => {}
        }
        if let Some(result) = ended.1.as_ref().ok().filter(|result| result.is_sample) {
            self.count(result, state);
        }
        if matches!(self.stage, Stage::Watching) {
            return Some(ended);
        }
        self.held.push(ended);
        None
    }

    fn count(&mut self, result: &WorkerResult, state: &mut SwarmState) {
        if let Some(proposed) = &result.calls {
            self.stage = Stage::Voting;
            let Some(calls) = Calls::read(&proposed.tool_calls) else {
                return state.progress(format!("Reply {} has a malformed call.", result.number));
            };
            let shown = excerpt(&calls.spelling(), SHOWN_CHARS).replace('\n', ", ");
            state.progress(format!("Reply {} calls {shown}", result.number));
            self.free_text.extend(calls.free_text());
            self.proposals.push((result.clone(), calls));
        } else if let Some(answer) = result.answer(&state.job) {
            let is_marked = Answer::marked(&result.text, result.truncated).is_some();
            let is_short =
                answer.form() == Form::Exact || answer.form() == Form::Phrase && is_marked;
            let vote = if is_short { answer } else { Answer::exact(WRITTEN_REPLY.into()) };
            self.texts.push((result.clone(), vote));
        }
    }

    pub fn advance(&mut self, state: &mut SwarmState) -> CallDecision {
        match &self.stage {
            Stage::Watching | Stage::TextWon => return CallDecision::Resume(Vec::new()),
            _ if state.in_flight() > 0 => return CallDecision::Wait,
            Stage::Called(reason, _) => return CallDecision::Stop(*reason),
            Stage::Voting => {}
        }
        let Some(reason) = self.draw(state) else { return CallDecision::Wait };
        let finalists = self.finalists(state.job.prompt.must_call_tool());
        if finalists.is_empty() {
            return CallDecision::Resume(self.give_way(state));
        }
        let has_majority = 2 * copies(&finalists, finalists[0]) > finalists.len();
        let mut texts = Vec::new();
        for (result, calls) in finalists {
            let text = calls.spelling();
            if texts.iter().all(|(_, other)| *other != text) {
                texts.push((result.worker.clone(), text));
            }
        }
        let needs_judge = !has_majority && !state.workers_would_fail();
        self.stage =
            Stage::Called(reason, needs_judge.then(|| Choice::request(texts, INSTRUCTIONS, state)));
        self.advance(state)
    }

    /// Requests the samples that could end the vote, or returns why it has ended.
    fn draw(&self, state: &mut SwarmState) -> Option<StopReason> {
        let (drawn, left) = (state.counters().drawn, state.samples_left());
        let tallies = self.tallies(state);
        let rule = |tally| StopRule { tally, drawn, unusable: 0, left };
        let open: Vec<_> = tallies.iter().map(rule).filter(|rule| !rule.is_decided()).collect();
        let needed = open.iter().filter(|rule| !rule.is_hopeless()).map(StopRule::needed).max();
        let wanted = match (state.job.stop, needed) {
            (Stop::Never, _) => left,
            (Stop::Early, Some(needed)) => needed.max(1).min(left),
            (Stop::Early, None) if open.is_empty() => return Some(StopReason::Decided),
            (Stop::Early, None) => return Some(StopReason::Undecided),
        };
        if let Some(reason) = state.exhausted() {
            return Some(reason);
        }
        let prompt = Arc::new(match state.job.strategy.name() {
            StrategyName::Vote | StrategyName::Debate => vote_prompt(&state.job.prompt),
            StrategyName::Auto => open_prompt(&state.job.prompt),
            _ => randomized(state.job.prompt.clone()),
        });
        for _ in 0..wanted {
            state.sample(prompt.clone());
        }
        None
    }

    /// Returns the tallies that must be decided: one for each field of a forced tool, and otherwise
    /// the one of whole replies.
    fn tallies(&self, state: &SwarmState) -> Vec<Tally> {
        let fields = self.field_votes(&self.proposals.iter().collect::<Vec<_>>());
        let must_call = state.job.prompt.must_call_tool();
        if !must_call || fields.0.is_empty() {
            return vec![self.tally(must_call)];
        }
        let of_field = |values: &Vec<&Value>| {
            let mut tally = Tally::default();
            for (value, (result, _)) in values.iter().zip(&self.proposals) {
                tally.add(Answer::exact(value.to_string()), result, None);
            }
            tally
        };
        fields.0.values().map(of_field).collect()
    }

    /// Counts whole replies. A text does not count if the client requires a call.
    fn tally(&self, must_call: bool) -> Tally {
        let mut tally = Tally::default();
        for (result, calls) in &self.proposals {
            tally.add(Answer::exact(calls.vote(&self.free_text)), result, None);
        }
        for (result, vote) in self.texts.iter().filter(|_| !must_call) {
            tally.add(vote.clone(), result, None);
        }
        tally
    }

    fn field_votes<'a>(&self, proposals: &[&'a Proposal]) -> FieldVotes<'a> {
        let calls: Vec<_> = proposals.iter().map(|&(_, calls)| calls).collect();
        FieldVotes::of(&calls, &self.free_text)
    }

    /// Returns the proposals that may be the result, the most frequent first. There are none if a
    /// text leads.
    fn finalists(&self, must_call: bool) -> Vec<&Proposal> {
        let tally = self.tally(must_call);
        let leads = |(result, _): &&Proposal| {
            tally.answers().next().is_some_and(|leader| leader.worker == result.worker)
        };
        let Some((_, leader)) = self.proposals.iter().find(leads) else { return Vec::new() };
        let (mut group, vote): (Vec<_>, _) =
            (self.proposals.iter().collect(), leader.vote(&self.free_text));
        let is_by_field = must_call && !self.field_votes(&group).0.is_empty();
        if !is_by_field && tally.count(0) > 1 {
            group.retain(|(_, calls)| calls.vote(&self.free_text) == vote);
        }
        let fields = self.field_votes(&group);
        let most = (0..group.len()).map(|index| fields.support(index)).max();
        let supported = (0..group.len()).filter(|index| Some(fields.support(*index)) == most);
        let all: Vec<_> = supported.map(|index| group[index]).collect();
        let mut finalists = all.clone();
        finalists.sort_by_cached_key(|proposal| std::cmp::Reverse(copies(&all, proposal)));
        finalists
    }

    /// Returns the held results for the strategy, to which a worker that proposed a call has
    /// failed.
    fn give_way(&mut self, state: &mut SwarmState) -> Vec<WorkerEnd> {
        self.stage = Stage::TextWon;
        state.withdraw_client_tools();
        let outvoted = || RunError::new(ErrorCode::NoAnswer, "its tool call was not chosen");
        let for_strategy = |(worker, result): WorkerEnd| match result {
            Ok(WorkerResult { calls: Some(_), .. }) => (worker, Err(outvoted())),
            result => (worker, result),
        };
        self.held.drain(..).map(for_strategy).collect()
    }

    /// Ends a vote that time has cut short. Returns the held results if a text leads.
    pub fn on_timeout(&mut self, state: &mut SwarmState) -> Vec<WorkerEnd> {
        let must_call = state.job.prompt.must_call_tool();
        let text_leads =
            matches!(self.stage, Stage::Voting) && self.finalists(must_call).is_empty();
        if text_leads { self.give_way(state) } else { Vec::new() }
    }

    /// Builds the job's result, if a call has won or leads.
    pub fn conclude(&self, builder: &ResultBuilder<'_>) -> Option<Outcome> {
        if matches!(self.stage, Stage::Watching | Stage::TextWon) {
            return None;
        }
        let must_call = builder.job.prompt.must_call_tool();
        let (finalists, tally) = (self.finalists(must_call), self.tally(must_call));
        let judged =
            finalists.iter().find(|it| self.chosen_by_judge.as_ref() == Some(&it.0.worker));
        let (result, calls) = *judged.or(finalists.first())?;
        let mut proposed = result.calls.clone()?;
        let mut output = SwarmOutput {
            strategy: StrategyName::Vote,
            votes: tally.counts(usize::MAX, usize::MAX),
            agreement: tally.agreement(),
            judged: judged.is_some(),
            verified: None,
            ..builder.output(calls.spelling(), result.text.clone())
        };
        let fields = self.field_votes(&self.proposals.iter().collect::<Vec<_>>());
        if let Some((_, given)) = calls.single().filter(|_| must_call && !fields.0.is_empty()) {
            let mut arguments = given.clone();
            // The calls of one of several tools are actions, whose arguments belong together.
            if builder.job.prompt.forces_one_tool() {
                for (name, value) in fields.majorities() {
                    match value {
                        _ if given.get(name).unwrap_or(&Value::Null) == value => {}
                        Value::Null if self.is_mostly_absent(name) => drop(arguments.remove(name)),
                        _ => drop(arguments.insert(name.into(), value.clone())),
                    }
                }
            }
            if arguments != *given {
                proposed.tool_calls[0].function.arguments = to_json(&arguments);
                output.answer = Calls::read(&proposed.tool_calls)?.spelling();
            }
            let shares = fields.agreement(&arguments);
            output.agreement = shares.values().copied().fold(1.0, f64::min);
            (output.field_agreement, output.output) = (Some(shares), Some(arguments.into()));
        }
        output.tool_calls = proposed.tool_calls;
        Some(Outcome { output, authors: vec![result.worker.clone()] })
    }

    /// Whether most calls leave the parameter out, rather than set it to null.
    fn is_mostly_absent(&self, name: &str) -> bool {
        let values = self.proposals.iter().filter_map(|(_, calls)| calls.single()?.1.get(name));
        2 * values.count() < self.proposals.len()
    }

    /// Returns the reply of this worker, if it proposed calls.
    pub fn proposal_of(&self, worker: &RunId) -> Option<&WorkerResult> {
        self.proposals.iter().map(|(result, _)| result).find(|result| result.worker == *worker)
    }

    /// Adds the calls that lost to the votes of the text that won.
    pub fn add_outvoted(&self, output: &mut SwarmOutput) {
        let for_texts: u32 = output.votes.iter().map(|vote| vote.count).sum();
        if for_texts == 0 || self.proposals.is_empty() {
            return;
        }
        let calls = self.tally(true);
        output.agreement *= f64::from(for_texts) / f64::from(for_texts + calls.votes);
        output.votes.extend(calls.counts(usize::MAX, usize::MAX));
        output.votes[1..].sort_by_key(|VoteCount { count, .. }| std::cmp::Reverse(*count));
    }
}

type Proposal = (WorkerResult, Calls);

fn copies(proposals: &[&Proposal], (_, calls): &Proposal) -> usize {
    proposals.iter().filter(|(_, other)| other == calls).count()
}
