//! The vote as a state machine: how many workers to start, and when to stop.
//!
//! Its decisions depend only on the order of the workers' ends, so a replay repeats them.

use super::{answer::Answer, tally::Tally};
use crate::protocol::{
    ErrorCode, RunError, RunId, Stop, StopReason, StrategyName, SwarmOutput, WorkerOutput,
};

/// The lead that decides a vote.
const MARGIN: u32 = 3;
/// Prose is given up after this many replies, unless more than a quarter of them agree.
const PROSE_DRAWS: u32 = 5;
/// Any vote is given up after this many replies of which no two agree.
const SCATTERED_DRAWS: u32 = 8;
/// Failed workers are not replaced while this many have failed in a row.
const FAILURES_IN_A_ROW: u32 = 5;

pub(super) struct Vote {
    samples: u32,
    stop: Stop,
    pub tally: Tally,
    /// Replies, those without an answer included.
    pub drawn: u32,
    prose: u32,
    truncated: u32,
    in_flight: u32,
    failed: u32,
    failed_in_a_row: u32,
    last_failure: Option<RunError>,
    spent: Option<RunError>,
}

impl Vote {
    pub fn new(samples: u32, stop: Stop) -> Self {
        Self {
            samples,
            stop,
            tally: Tally::default(),
            drawn: 0,
            prose: 0,
            truncated: 0,
            in_flight: 0,
            failed: 0,
            failed_in_a_row: 0,
            last_failure: None,
            spent: None,
        }
    }

    /// How many more workers to start now. They count as in flight from here.
    pub fn start_workers(&mut self) -> u32 {
        let more = if self.is_starved() { 0 } else { self.needed().saturating_sub(self.in_flight) };
        self.in_flight += more;
        more
    }

    /// Counts a worker's reply, and gives its answer.
    pub fn hear(&mut self, worker: RunId, reply: WorkerOutput) -> Option<String> {
        self.in_flight -= 1;
        self.drawn += 1;
        self.failed_in_a_row = 0;
        self.truncated += u32::from(reply.truncated);
        let answer = Answer::of(&reply.text, reply.truncated)?;
        self.prose += u32::from(answer.is_prose());
        let spelling = answer.spelling.clone();
        self.tally.add(answer, reply.text, worker);
        Some(spelling)
    }

    pub fn lose_worker(&mut self, error: RunError) {
        self.in_flight -= 1;
        if error.code == ErrorCode::BudgetExceeded {
            self.spent = Some(error);
        } else {
            self.failed += 1;
            self.failed_in_a_row += 1;
            self.last_failure = Some(error);
        }
    }

    pub fn run_out_of_time(&mut self, error: RunError) {
        (self.in_flight, self.spent) = (0, Some(error));
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        let (lead, left) = (self.tally.lead(), self.samples - self.drawn);
        let early = self.stop == Stop::Early;
        if early && (lead >= MARGIN || (left > 0 && lead > left)) {
            Some(StopReason::Decided)
        } else if early && self.drawn >= self.patience() {
            Some(StopReason::Undecided)
        } else if left == 0 {
            Some(StopReason::Samples)
        } else if self.in_flight > 0 || !self.is_starved() {
            None
        } else if self.spent.is_some() {
            Some(StopReason::Budget)
        } else {
            Some(StopReason::Undecided)
        }
    }

    pub fn conclude(self, stop_reason: StopReason) -> Result<SwarmOutput, RunError> {
        let Some(leader) = self.tally.leader() else { return Err(self.why_no_answer()) };
        Ok(SwarmOutput {
            strategy: StrategyName::Vote,
            answer: leader.text.clone(),
            text: leader.reply.clone(),
            votes: self.tally.counts(usize::MAX, usize::MAX),
            agreement: f64::from(self.tally.count(0)) / f64::from(self.tally.votes),
            samples_used: self.drawn,
            failed_workers: self.failed,
            stop_reason,
            artifacts: Vec::new(),
        })
    }

    fn is_starved(&self) -> bool {
        self.spent.is_some() || self.failed_in_a_row >= FAILURES_IN_A_ROW
    }

    /// The fewest further replies that could end the vote. Any beyond these might be wasted.
    fn needed(&self) -> u32 {
        let (lead, left) = (self.tally.lead(), self.samples - self.drawn);
        if self.stop == Stop::Never {
            return left;
        }
        let out_of_reach = left.saturating_sub(lead) / 2 + 1;
        MARGIN
            .saturating_sub(lead)
            .min(out_of_reach)
            .min(left)
            .min(self.patience().saturating_sub(self.drawn))
    }

    /// After how many replies the vote is hopeless, if no more of them agree.
    fn patience(&self) -> u32 {
        let most = self.tally.count(0);
        if self.prose * 2 > self.tally.votes {
            PROSE_DRAWS.max(most * 4)
        } else if most <= 1 {
            // Replies without an answer say nothing about whether answers would match.
            SCATTERED_DRAWS + if most == 0 { 0 } else { self.drawn - self.tally.votes }
        } else {
            u32::MAX
        }
    }

    fn why_no_answer(self) -> RunError {
        let cause = self.spent.or(self.last_failure.filter(|_| self.drawn == 0)).unwrap_or_else(|| {
            let why = match self.truncated {
                0 => format!("none of {} replies holds an answer", self.drawn),
                cut => format!("{cut} of {} replies ran out of output tokens first; raise the node's `max_output_tokens`, or the budget", self.drawn),
            };
            RunError::new(ErrorCode::NoAnswer, why)
        });
        RunError { message: format!("no worker answered: {cause}"), ..cause }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Plays a vote, where `!` is a worker that fails. Gives the result and the workers started.
    fn play(
        samples: u32,
        stop: Stop,
        replies: impl IntoIterator<Item = String>,
    ) -> (Result<SwarmOutput, RunError>, u32) {
        let (mut vote, mut started, mut replies) =
            (Vote::new(samples, stop), 0, replies.into_iter());
        loop {
            if let Some(reason) = vote.stop_reason() {
                return (vote.conclude(reason), started);
            }
            started += vote.start_workers();
            match replies.next().unwrap() {
                failure if failure == "!" => {
                    vote.lose_worker(RunError::new(ErrorCode::UpstreamError, "down"))
                }
                text => drop(vote.hear("w".into(), WorkerOutput { text, truncated: false })),
            }
        }
    }

    fn letters(script: &str) -> impl Iterator<Item = String> {
        script.chars().map(String::from).cycle()
    }

    #[test]
    fn it_stops_as_soon_as_the_winner_is_known() {
        for (samples, stop, script, reason, workers) in [
            (40, Stop::Early, "a", StopReason::Decided, 3),
            (40, Stop::Early, "abaaa", StopReason::Decided, 5),
            (40, Stop::Early, "a!a a", StopReason::Decided, 5),
            (3, Stop::Early, "a", StopReason::Decided, 2),
            (6, Stop::Early, "ab", StopReason::Samples, 6),
            (20, Stop::Never, "a", StopReason::Samples, 20),
            (40, Stop::Early, "abcdefghij", StopReason::Undecided, 8),
        ] {
            let (result, started) = play(samples, stop, letters(script));
            let result = result.unwrap();
            assert_eq!(
                (&*result.answer, result.stop_reason, started),
                ("a", reason, workers),
                "{script}"
            );
        }
    }

    #[test]
    fn prose_ends_undecided_after_five() {
        let (result, started) =
            play(40, Stop::Early, (0..).map(|n| format!("Here is poem number {n} about the sea")));
        assert_eq!((result.unwrap().stop_reason, started), (StopReason::Undecided, 5));
    }

    #[test]
    fn a_vote_without_any_answer_fails_with_the_cause() {
        let (result, started) = play(40, Stop::Early, letters("!"));
        assert_eq!((&*result.unwrap_err().message, started), ("no worker answered: down", 7));
        let (result, started) = play(40, Stop::Early, letters(" "));
        assert_eq!((result.unwrap_err().code, started), (ErrorCode::NoAnswer, 8));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_worker_that_starts_is_counted(samples in 1..50u32, script in "[ab][abc! ]{0,30}") {
            let (result, started) = play(samples, Stop::Early, letters(&script));
            let result = result.unwrap();
            prop_assert!(result.samples_used <= samples);
            prop_assert_eq!(started, result.samples_used + result.failed_workers);
        }
    }
}
