//! `debate`: workers answer alone, read each other's replies and revise. Their last answers vote.

use ghostswarm_protocol::{Job, Prompt, RunError, RunId, Stop, StopReason};

use super::Strategy;
use crate::swarm::{
    answer::Answer,
    crew::{Outcome, SwarmState, WorkerResult},
    judge::Judge,
    tally::Tally,
    wording::{ballot, extended, quoted, share, shortened},
};

const INSTRUCTIONS: &str = include_str!("../../../../prompts/debate.md");
const DEBATERS: u32 = 3;

#[derive(Default)]
struct Debater {
    speaking: Option<RunId>,
    /// Its last reply with an answer, which stands if a later one has none.
    position: Option<(Answer, WorkerResult)>,
}

pub(super) struct Debate {
    debaters: Vec<Debater>,
    round: u32,
    tally: Tally,
    /// Once the rounds are over, why.
    closed: Option<StopReason>,
    judge: Option<Judge>,
    judged: bool,
}

impl Debate {
    pub fn new(crew: &SwarmState) -> Self {
        // With few samples, fewer debate, so that some are left to revise with.
        let debaters = match crew.job.agents.len() {
            0 => (crew.job.samples / 2).clamp(2, DEBATERS).min(crew.job.samples),
            agents => agents as u32,
        };
        Self {
            debaters: (0..debaters).map(|_| Debater::default()).collect(),
            round: 0,
            tally: Tally::default(),
            closed: None,
            judge: None,
            judged: false,
        }
    }

    fn why_over(&self, crew: &SwarmState) -> Option<StopReason> {
        let (most, all) = (self.tally.count(0), self.debaters.len() as u32);
        // An agent's own node may be down for good, so a team does not wait for it.
        let present = if crew.job.is_team() { self.tally.votes.max(2).min(all) } else { all };
        if most == present && crew.job.stop == Stop::Early {
            Some(StopReason::Decided)
        } else if self.round == Job::DEBATE_ROUNDS && !crew.is_spent() {
            Some(if most * 2 > all { StopReason::Decided } else { StopReason::Undecided })
        } else {
            crew.exhausted()
        }
    }

    fn open_round(&mut self, crew: &mut SwarmState) {
        self.round += 1;
        crew.tell(match self.round {
            1 => format!("Round 1: {} debaters answer alone.", self.debaters.len()),
            round => format!("Round {round}: each reads the others' replies, and revises."),
        });
        for seat in (0..self.debaters.len()).rev().take(crew.samples_left() as usize) {
            let prompt = self.prompt(seat, crew);
            self.debaters[seat].speaking = Some(match crew.job.is_team() {
                true => crew.ask_agent(seat, prompt),
                false => crew.sample_in_lane(prompt, seat as u32),
            });
        }
    }

    fn prompt(&self, seat: usize, crew: &SwarmState) -> Prompt {
        let prompt = ballot(&crew.job.prompt);
        let most = share(&prompt, crew.window, self.debaters.len());
        let quote = |(other, debater): (usize, &Debater)| {
            let tag = match crew.job.agents.get(other) {
                _ if other == seat => "your_reply".into(),
                Some(agent) => format!("other_reply agent=\"{}\"", agent.name),
                None => "other_reply".into(),
            };
            Some(quoted(&tag, &shortened(&debater.position.as_ref()?.1.text, most)))
        };
        let replies: String = self.debaters.iter().enumerate().filter_map(quote).collect();
        if replies.is_empty() { prompt } else { extended(prompt, [&*replies, INSTRUCTIONS]) }
    }
}

impl Strategy for Debate {
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        if crew.in_flight == 0 && self.closed.is_none() {
            self.closed = self.why_over(crew);
            match self.closed {
                None => self.open_round(crew),
                Some(_) if self.tally.count(0) == 1 => self.judge = Judge::call(&self.tally, crew),
                Some(_) => {}
            }
        }
        let reason = if self.judged { Some(StopReason::Decided) } else { self.closed };
        reason.filter(|_| self.judge.is_none())
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        if let Some(judge) = self.judge.take() {
            self.judged = judge.rule(report.ok(), &mut self.tally, crew);
            return;
        }
        let speaker = self.debaters.iter_mut().find(|each| each.speaking.as_ref() == Some(worker));
        let (Some(speaker), Ok(report)) = (speaker, report) else { return };
        let answer = report.answer(&crew.job);
        if let Some(answer) = answer.clone() {
            speaker.position = Some((answer, report));
        }
        self.tally = Tally::default();
        // From the last seat, which is the one to revise when samples are too few for all.
        for (answer, report) in self.debaters.iter().rev().flat_map(|debater| &debater.position) {
            self.tally.add(answer.clone(), report, None);
        }
        crew.events.push(self.tally.event(worker.clone(), crew.drawn, answer.as_ref()));
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        let mut outcome = crew.elect(&self.tally, reason)?;
        outcome.output.judged = self.judged;
        Ok(outcome)
    }
}
