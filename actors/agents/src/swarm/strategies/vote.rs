//! `vote`: workers answer alone, until one answer is far enough ahead.

use std::sync::Arc;

use ghostswarm_protocol::{Pace, Prompt, RunError, RunId, Stop, StopReason};

use super::Strategy;
use crate::swarm::{
    crew::{Outcome, SwarmState, WorkerResult},
    judge::Judge,
    stop_rule::{Standing, weight},
    tally::Tally,
    wording::ballot,
};

/// At a fast pace, so many more workers are in flight than could be needed.
const SPARE_WORKERS: u32 = 5;

pub(super) struct Vote {
    ballot: Arc<Prompt>,
    tally: Tally,
    /// Once the drawing is over, why.
    drawn_out: Option<StopReason>,
    judge: Option<Judge>,
    judged: bool,
}

impl Vote {
    pub fn new(crew: &SwarmState) -> Self {
        let ballot = ballot(&crew.job.prompt).into();
        Self { ballot, tally: Tally::default(), drawn_out: None, judge: None, judged: false }
    }

    fn standing(&self, crew: &SwarmState) -> Standing<'_> {
        Standing {
            tally: &self.tally,
            drawn: crew.drawn,
            spoilt: crew.cut_off + crew.invalid,
            left: crew.job.samples - crew.drawn,
            fixed: crew.job.pace.is_none(),
        }
    }

    /// A team votes in whole rounds, so that each agent is heard, and as often as any other.
    fn draw_round(&self, crew: &mut SwarmState) -> Option<StopReason> {
        if crew.in_flight > 0 {
            return None;
        }
        let (seats, asked) = (crew.job.agents.len(), crew.workers.len());
        let (standing, early) = (self.standing(crew), crew.job.stop == Stop::Early);
        let is_last = asked + seats > crew.job.samples as usize;
        let has_majority = self.tally.count(0) as usize * 2 > asked;
        if early && (if is_last { has_majority } else { standing.is_decided() }) {
            return Some(StopReason::Decided);
        } else if is_last {
            return Some(crew.unless_spent(StopReason::Samples));
        } else if crew.is_starved() || early && standing.is_hopeless() {
            return Some(crew.unless_spent(StopReason::Undecided));
        }
        for seat in 0..seats {
            crew.ask_agent(seat, Prompt::clone(&self.ballot));
        }
        None
    }

    fn draw(&self, crew: &mut SwarmState) -> Option<StopReason> {
        if crew.job.is_team() {
            return self.draw_round(crew);
        }
        let standing = self.standing(crew);
        let fast = crew.job.pace == Some(Pace::Fast);
        let wanted = match crew.job.stop {
            Stop::Never => standing.left,
            // Those in flight are paid for, so a thrifty vote hears them out.
            Stop::Early if standing.is_decided() => {
                return (fast || crew.in_flight == 0).then_some(StopReason::Decided);
            }
            Stop::Early if standing.is_hopeless() => return Some(StopReason::Undecided),
            Stop::Early => {
                let spare = if fast { SPARE_WORKERS } else { 0 };
                (standing.needed() + spare).min(standing.most_wanted())
            }
        };
        while crew.in_flight < wanted && !crew.is_starved() {
            crew.sample(self.ballot.clone());
        }
        crew.exhausted()
    }
}

impl Strategy for Vote {
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        if self.drawn_out.is_none() {
            let reason = *self.drawn_out.insert(self.draw(crew)?);
            let unmatched = reason == StopReason::Undecided && crew.job.stop == Stop::Early
                || reason == StopReason::Samples && self.tally.count(0) == 1;
            if unmatched && crew.job.pace.is_some() {
                self.judge = Judge::call(&self.tally, crew);
            }
        }
        let reason = if self.judged { Some(StopReason::Decided) } else { self.drawn_out };
        reason.filter(|_| self.judge.is_none())
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        if let Some(judge) = self.judge.take_if(|judge| judge.worker == *worker) {
            self.judged = judge.rule(report.ok(), &mut self.tally, crew);
        } else if let Ok(report) = report {
            let answer = report.answer(&crew.job);
            if let Some(answer) = answer.clone() {
                // An agent's length comes of its role.
                let tokens = report.tokens.filter(|_| !crew.job.is_team());
                let weight = crew.job.pace.and(tokens).map(weight);
                self.tally.add(answer, &report, weight);
            }
            crew.events.push(self.tally.event(report.worker, crew.drawn, answer.as_ref()));
        }
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        let mut outcome = crew.elect(&self.tally, reason)?;
        outcome.output.judged = self.judged;
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{Assignment, ErrorCode, Job, StrategyName};
    use proptest::prelude::*;

    use super::*;
    use crate::swarm::strategies::{rehearsal, rehearsal::play};

    fn job(samples: u32) -> Job {
        rehearsal::job(StrategyName::Vote, samples)
    }

    /// A capital letter is the same answer after a long reply.
    fn letters(script: &str) -> impl FnMut(&Assignment) -> String {
        let mut letters = script.chars().cycle();
        move |_| match letters.next().unwrap() {
            long if long.is_uppercase() => format!("{long:40}"),
            letter => letter.into(),
        }
    }

    #[test]
    fn it_stops_as_soon_as_the_winner_is_known() {
        for (job, script, reason, workers) in [
            (job(40), "a", StopReason::Decided, 3),
            (job(40), "abaaa", StopReason::Decided, 5),
            (job(40), "a!a a", StopReason::Decided, 5),
            (job(3), "a", StopReason::Decided, 2),
            (job(6), "ab", StopReason::Samples, 6),
            (job(40), "ab", StopReason::Decided, 27),
            (job(40), "aBaBa", StopReason::Decided, 5),
            (job(40), "AbAAAAAAAAAAAAAAAAAA", StopReason::Decided, 8),
            (job(40), "abcdefghijklm", StopReason::Undecided, 12),
            (Job { stop: Stop::Never, ..job(20) }, "a", StopReason::Samples, 20),
            (Job { pace: Some(Pace::Fast), ..job(40) }, "a", StopReason::Decided, 8),
            (Job { pace: None, ..job(40) }, "aB", StopReason::Samples, 40),
        ] {
            let (result, started) = play(job, letters(script));
            let result = result.unwrap();
            assert_eq!(
                (&*result.answer.to_lowercase(), result.stop_reason, started),
                ("a", reason, workers),
                "{script}"
            );
        }
    }

    #[test]
    fn prose_goes_to_one_judge_after_five() {
        for (ruling, poem, votes, reason) in [
            ("Groups: [1] [2, 4, 5] [3]\nBest: 4", 4, 3, StopReason::Decided),
            ("Groups: [2, 5] [3] [77]\nBest: 3", 2, 2, StopReason::Decided),
            ("Best: 3", 3, 1, StopReason::Decided),
            ("Best: 9", 1, 1, StopReason::Undecided),
            ("!", 1, 1, StopReason::Undecided),
        ] {
            let poems = (1..=5).map(|n| format!("Here is poem number {n} about the sea"));
            let mut replies = poems.chain([ruling.into()]);
            let result = play(job(40), |_| replies.next().unwrap()).0.unwrap();
            assert!(result.answer.contains(&format!("number {poem}")), "{ruling}");
            assert_eq!((result.votes[0].count, result.stop_reason), (votes, reason), "{ruling}");
        }
    }

    #[test]
    fn a_vote_without_any_answer_fails_with_the_cause() {
        let (result, started) = play(job(40), letters("!"));
        assert_eq!((&*result.unwrap_err().message, started), ("no worker answered: down", 7));
        let (result, started) = play(job(40), letters(" "));
        assert_eq!((result.unwrap_err().code, started), (ErrorCode::NoAnswer, 20));
    }

    proptest! {
        #[test]
        fn every_worker_that_starts_is_counted(samples in 1..50u32, script in "[ab][abcAB! ]{0,30}") {
            let (result, started) = play(job(samples), letters(&script));
            let result = result.unwrap();
            prop_assert_eq!(started as u32, result.samples_used + result.failed_workers);
        }
    }
}
