//! The `vote` strategy: workers answer independently, until one answer is far enough ahead.

use std::sync::Arc;

use ghostswarm_protocol::{Pace, Prompt, RunError, RunId, Stop, StopReason, VoteSpec};

use super::strategy::Strategy;
use crate::swarm::{
    close_answers::{CloseAnswers, Stake},
    judge::Judge,
    prompts::vote_prompt,
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    stop_rule::{StopRule, weight},
    tally::Tally,
    worker_result::WorkerResult,
};

/// At a fast pace, this many more workers are in flight than the vote could need.
const SPARE_WORKERS: u32 = 5;
/// From this many replies on, a judge may end a vote that two spellings of one answer keep open.
const SPLIT_LEAD_REPLIES: u32 = 8;

pub(super) struct Vote {
    vote_prompt: Arc<Prompt>,
    /// The number of agents, or 0 if the job has no team.
    team_size: usize,
    tally: Tally,
    close: CloseAnswers,
    /// Why the sampling ended, once it has. The job may still wait for a judge.
    stop_reason: Option<StopReason>,
    judge: Option<Judge>,
    judged: bool,
}

impl Vote {
    pub fn new(spec: &VoteSpec, state: &SwarmState) -> Self {
        let vote_prompt = vote_prompt(&state.job.prompt).into();
        Self {
            vote_prompt,
            team_size: spec.agents.len(),
            tally: Tally::default(),
            close: CloseAnswers::default(),
            stop_reason: None,
            judge: None,
            judged: false,
        }
    }

    fn stop_rule(&self, state: &SwarmState) -> StopRule<'_> {
        StopRule {
            tally: &self.tally,
            drawn: state.counters().drawn,
            unusable: state.counters().truncated + state.counters().invalid,
            left: state.job.samples - state.counters().drawn,
        }
    }

    /// Requests the next round of a team's vote. A team votes in whole rounds, so that every agent
    /// has the same number of votes.
    fn draw_round(&self, state: &mut SwarmState) -> Option<StopReason> {
        if state.in_flight() > 0 {
            return None;
        }
        let (team_size, asked) = (self.team_size, state.requested() as usize);
        let (stop_rule, early) = (self.stop_rule(state), state.job.stop == Stop::Early);
        let is_last = asked + team_size > state.job.samples as usize;
        let has_majority = self.tally.count(0) as usize * 2 > asked;
        if early && (if is_last { has_majority } else { stop_rule.is_decided() }) {
            return Some(StopReason::Decided);
        } else if is_last {
            return Some(state.budget_or(StopReason::Samples));
        } else if state.workers_would_fail() || early && stop_rule.is_hopeless() {
            return Some(state.budget_or(StopReason::Undecided));
        }
        for index in 0..team_size {
            state.ask_agent(index, Prompt::clone(&self.vote_prompt));
        }
        None
    }

    fn draw(&self, state: &mut SwarmState) -> Option<StopReason> {
        if self.team_size > 0 {
            return self.draw_round(state);
        }
        let stop_rule = self.stop_rule(state);
        let fast = state.job.pace == Pace::Fast;
        let wanted = match state.job.stop {
            Stop::Never => stop_rule.left,
            // Workers in flight are already paid for, so a thrifty vote waits for them.
            Stop::Early
                if stop_rule.is_decided() && !self.close.is_contested(&self.tally, state) =>
            {
                return (fast || state.in_flight() == 0).then_some(StopReason::Decided);
            }
            Stop::Early if stop_rule.is_hopeless() => return Some(StopReason::Undecided),
            Stop::Early => {
                let spare = if fast { SPARE_WORKERS } else { 0 };
                (stop_rule.needed() + spare).min(stop_rule.max_further_replies())
            }
        };
        while state.in_flight() < wanted && !state.workers_would_fail() {
            state.sample(self.vote_prompt.clone());
        }
        state.exhausted()
    }

    /// Whether it may pay to ask, before drawing more, if the leader's votes are split.
    fn may_be_split(&self, state: &SwarmState) -> bool {
        state.job.stop == Stop::Early
            && self.team_size == 0
            && state.counters().drawn >= SPLIT_LEAD_REPLIES
            && state.samples_left() > 0
            && self.tally.count(1) > 1
            && !self.stop_rule(state).is_decided()
    }
}

impl Strategy for Vote {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.stop_reason.is_none() {
            self.close.apply_rulings(&mut self.tally, &state.rulings);
            if self.close.is_waiting()
                || self.may_be_split(state) && self.close.request(Stake::Lead, &self.tally, state)
            {
                return None;
            }
            let reason = self.draw(state)?;
            let unmatched = reason == StopReason::Undecided && state.job.stop == Stop::Early
                || reason == StopReason::Samples && self.tally.count(0) == 1;
            if unmatched {
                self.judge = Judge::request(&self.tally, state);
            }
            if self.judge.is_none() && self.close.request(Stake::Winner, &self.tally, state) {
                return None;
            }
            self.stop_reason = Some(reason);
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
        } else if self.close.is_judge(worker) {
            self.close.on_ruling(result.ok(), state);
        } else if let Ok(result) = result {
            let answer = result.answer(&state.job);
            if let Some(answer) = answer.clone() {
                // The length of an agent's reply depends on its role, so it sets no weight.
                let tokens = result.tokens.filter(|_| self.team_size == 0);
                self.tally.add(answer, &result, tokens.map(weight));
            }
            state.emit(self.tally.event(result.worker, result.number, answer.as_ref()));
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        let mut outcome = builder.vote_outcome(&self.tally)?;
        outcome.output.judged = self.judged || self.close.is_judged;
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{
        Assignment, ErrorCode, Job, Message, Role, StrategyName, SwarmOutput,
    };
    use proptest::prelude::*;

    use super::*;
    use crate::swarm::strategies::simulation::{self, quotations, simulate};

    fn job(samples: u32) -> Job {
        simulation::job(StrategyName::Vote, samples)
    }

    /// Returns a script that replies with these letters in turn. A capital letter is the same
    /// answer in a long reply.
    fn letters(script: &str) -> impl FnMut(&Assignment) -> String {
        let mut letters = script.chars().cycle();
        move |_| match letters.next().unwrap() {
            long if long.is_uppercase() => format!("{:40}", long.to_ascii_lowercase()),
            letter => letter.into(),
        }
    }

    #[test]
    fn a_vote_stops_as_soon_as_the_winner_is_known() {
        for (job, script, reason, workers) in [
            (job(40), "a", StopReason::Decided, 3),
            (job(40), "abaaa", StopReason::Decided, 5),
            (job(40), "a!a a", StopReason::Decided, 5),
            (job(3), "a", StopReason::Decided, 2),
            (job(6), "ab", StopReason::Samples, 6),
            (job(40), "ab", StopReason::Decided, 25),
            (job(40), "aBaBa", StopReason::Decided, 5),
            (job(40), "AbAAAAAAAAAAAAAAAAAA", StopReason::Decided, 7),
            (job(40), "abcdefghijklm", StopReason::Undecided, 12),
            (Job { stop: Stop::Never, ..job(20) }, "a", StopReason::Samples, 20),
            (Job { pace: Pace::Fast, ..job(40) }, "a", StopReason::Decided, 8),
        ] {
            let (result, started) = simulate(job, letters(script));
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
            let result = simulate(job(40), |_| replies.next().unwrap()).0.unwrap();
            assert!(result.answer.contains(&format!("number {poem}")), "{ruling}");
            assert_eq!((result.votes[0].count, result.stop_reason), (votes, reason), "{ruling}");
        }
    }

    #[test]
    fn open_ended_answers_are_grouped_by_one_judging_call() {
        let mut numbers = 0..;
        let (result, started) = simulate(job(40), |work| {
            let replies = quotations(work, "reply");
            if replies.is_empty() {
                let number = numbers.next().unwrap();
                let mood = if [1, 3, 4].contains(&number) { "calm" } else { "wild" };
                return format!("The sea is {mood} in poem number {number}");
            }
            let is_calm = |number: &usize| replies[number - 1].contains("calm");
            let calm: Vec<_> = (1..=replies.len()).filter(is_calm).collect();
            format!("Groups: {calm:?}\nBest: {}", calm.last().unwrap())
        });
        let output = result.unwrap();
        let counts: Vec<_> = output.votes.iter().map(|vote| vote.count).collect();
        assert!(output.text.contains("calm"), "{}", output.text);
        assert_eq!(counts, [3, 1, 1]);
        assert_eq!((output.judged, output.samples_used, started), (true, 5, 6));
    }

    #[test]
    fn drawing_all_samples_calls_a_judge_only_if_no_two_match() {
        for (answers, calls) in [("Ann Bob Ann", 3), ("1 2 3", 3), ("Ann Bob Cyd", 4)] {
            let votes = answers.split(' ').map(|answer| format!("Final answer: {answer}"));
            let mut replies = votes.chain(["Best: 2".into()]);
            let job = Job { stop: Stop::Never, ..job(3) };
            assert_eq!(simulate(job, |_| replies.next().unwrap()).1, calls, "{answers}");
        }
    }

    /// Runs a vote on these answers in turn. Returns its result and what each judge was shown.
    fn vote_on(job: Job, answers: &str, ruling: &str) -> (SwarmOutput, Vec<Vec<String>>) {
        let (mut answers, mut shown) = (answers.split('|').cycle(), Vec::new());
        let (result, _) = simulate(job, |work| match quotations(work, "reply") {
            // All replies have one length, so that all have one weight.
            quoted if quoted.is_empty() => {
                let reply = format!("Final answer: {}", answers.next().unwrap());
                format!("{reply}{}", " ".repeat(60 - reply.len()))
            }
            quoted => {
                shown.push(quoted);
                ruling.into()
            }
        });
        (result.unwrap(), shown)
    }

    fn all(samples: u32) -> Job {
        Job { stop: Stop::Never, ..job(samples) }
    }

    #[test]
    fn spellings_of_one_answer_beat_a_minority_without_a_judge() {
        let mut lettered = all(10);
        lettered.prompt = Prompt::of(vec![Message::new(Role::User, "A) Venus B) Mercury C) Mars")]);
        let options = "C|Mercury|(B) Mercury|C|B. Mercury|B) Mercury|C|B: Mercury|B|C";
        let counts = "40|36 apples|36 apples|40|x = 36|３６|40|3.6e1|36|40";
        for (job, answers, winner) in
            [(lettered, options, "B"), (all(10), options, "B"), (all(10), counts, "36")]
        {
            let (output, shown) = vote_on(job, answers, "");
            assert_eq!((&*output.answer, output.agreement, shown.len()), (winner, 0.6, 0));
        }
    }

    #[test]
    fn one_judge_settles_close_answers_that_could_change_the_winner() {
        let answers = "40|40|40|2.20|2.20|2.2|2.2";
        for (ruling, winner, judged) in [
            ("Groups: [1, 2]", "2.20", true),
            ("Groups: [1] [2]", "40", true),
            ("Groups: [1, 2] [2]", "40", false),
            ("Groups: [1, 2, 3]", "40", false),
            ("Final answer: 2.2", "40", false),
            ("!", "40", false),
        ] {
            let (output, shown) = vote_on(all(7), answers, ruling);
            assert_eq!((&*output.answer, output.judged), (winner, judged), "{ruling}");
            assert_eq!(shown, [["2.20", "2.2"]]);
        }
        assert!(vote_on(all(7), "40|40|40|40|40|2.20|2.2", "").1.is_empty());
    }

    #[test]
    fn a_judge_cannot_join_answers_that_the_rules_tell_apart() {
        let (output, shown) = vote_on(all(9), "9|9|9|7|7|7 km|7 km|7 m|7 m", "Groups: [1, 2, 3]");
        assert_eq!((&*output.answer, output.votes.len(), shown.len()), ("9", 4, 1));
    }

    #[test]
    fn a_ruling_ends_a_split_vote_and_without_one_drawing_goes_on() {
        let (output, shown) = vote_on(job(40), "NYC|New York City", "Groups: [1, 2]");
        assert_eq!((output.agreement, shown.len()), (1.0, 1));
        assert!(output.samples_used < 12, "{}", output.samples_used);

        let answers = "Aa|aa|AA|7|7|Aa|aa|AA|7|7";
        let (output, shown) = vote_on(job(30), answers, "I am not sure.");
        assert_eq!((output.votes.len(), output.samples_used, shown.len()), (4, 30, 1));
    }

    #[test]
    fn agreement_that_nobody_can_tell_gives_no_confidence() {
        let (output, _) = vote_on(job(40), "[cannot tell]|I don't know|无法确定", "");
        assert_eq!((output.samples_used, output.stop_reason), (3, StopReason::Undecided));
        assert_eq!((output.agreement, output.confidence()), (0.0, None));
    }

    #[test]
    fn a_vote_without_any_answer_fails_with_the_cause() {
        let (result, started) = simulate(job(40), letters("!"));
        assert_eq!((&*result.unwrap_err().message, started), ("no worker answered: down", 7));
        let (result, started) = simulate(job(40), letters(" "));
        assert_eq!((result.unwrap_err().code, started), (ErrorCode::NoAnswer, 20));
    }

    proptest! {
        #[test]
        fn every_worker_that_starts_is_counted(samples in 1..50u32, script in "[ab][abcAB! ]{0,30}") {
            let (result, started) = simulate(job(samples), letters(&script));
            let result = result.unwrap();
            prop_assert_eq!(started as u32, result.samples_used + result.failed_workers);
        }
    }
}
