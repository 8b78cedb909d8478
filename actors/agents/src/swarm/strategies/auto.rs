//! The `auto` strategy. What the job states decides if it can. Otherwise the first replies show
//! whether the task has a short answer, and they become the first votes or the drafts. So the choice
//! costs no call, and depends on no language.
//!
//! It never picks `tree`, `debate` or `hypothesis`, which cost several times as much and have no
//! measured gain.

use std::sync::Arc;

use ghostswarm_memory::without_recall;
use ghostswarm_protocol::{
    Job, MergeSpec, Prompt, RunError, RunId, Stop, StopReason, StrategySpec, VoteSpec,
};

use super::{best::Best, strategy::Strategy, vote::Vote};
use crate::swarm::{
    answer::{Answer, Form},
    parsing::{list_marker, questions},
    prompts::open_prompt,
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

/// The number of first replies, which is as many as a unanimous vote needs.
const FIRST_REPLIES: u32 = 3;
/// A longer list of questions costs fewer calls as whole drafts than as parts.
const MAX_QUESTIONS: usize = 5;
/// A labelled answer of more words than this is short only if another reply gives it too.
const MAX_LONE_WORDS: usize = 2;
/// A longer reply may end in a line such as `Serves: 4` that is not its answer.
const MAX_UNLABELLED_BYTES: usize = 400;
const FIELDS_CALL_FOR_A_VOTE: &str = "the job's fields call for a vote";

/// Returns the strategy that the job's fields or the form of its task call for, and the reason for
/// a person to read.
pub(super) fn stated(job: &Job) -> Option<(StrategySpec, &'static str)> {
    if let StrategySpec::Auto(Some(implied)) = &job.strategy {
        let reason = match **implied {
            StrategySpec::Verify(_) => "the job has a check",
            StrategySpec::Merge(_) if !implied.parts().is_empty() => "the job has parts",
            StrategySpec::Merge(_) => "the job's fields call for a merge",
            _ => FIELDS_CALL_FOR_A_VOTE,
        };
        return Some((StrategySpec::clone(implied), reason));
    }
    let (vote, question) = (StrategySpec::Vote(VoteSpec::default()), job.prompt.question());
    let task = without_recall(&question);
    let is_only_a_list = list_marker(task.trim_start()).is_some();
    if job.prompt.sampling.structured() || job.prompt.must_call_tool() || job.stop == Stop::Never {
        Some((vote, FIELDS_CALL_FOR_A_VOTE))
    } else if is_only_a_list && (2..=MAX_QUESTIONS).contains(&questions(task).len()) {
        Some((StrategySpec::Merge(MergeSpec::default()), "the task is a list of questions"))
    } else {
        has_options(task).then_some((vote, "the task has lettered options"))
    }
}

fn has_options(task: &str) -> bool {
    ["A", "B"].iter().all(|letter| {
        let marks = [format!("{letter})"), format!("({letter})")];
        task.split_whitespace().any(|word| marks.iter().any(|mark| word.starts_with(mark)))
            || task.contains(&format!("\n{letter}. "))
    })
}

pub(super) struct Auto {
    prompt: Arc<Prompt>,
    first_replies: Vec<WorkerResult>,
    picked: Option<Box<dyn Strategy>>,
}

impl Auto {
    pub fn new(state: &SwarmState) -> Self {
        let prompt = open_prompt(&state.job.prompt).into();
        Self { prompt, first_replies: Vec::new(), picked: None }
    }

    /// Whether at least half of the first replies give a short answer. If no reply has any text,
    /// that is true as well, since a vote draws more and can name the cause.
    fn has_short_answer(&self, job: &Job) -> bool {
        let answers: Vec<_> =
            self.first_replies.iter().filter_map(|it| Some((it, it.answer(job)?))).collect();
        if answers.is_empty() {
            return self.first_replies.iter().all(|reply| reply.text.trim().is_empty());
        }
        let is_short = |(reply, answer): &&(&WorkerResult, Answer)| {
            let is_shared = answers.iter().filter(|(_, other)| other.is_same(answer)).count() > 1;
            let is_marked = Answer::marked(&reply.text, reply.truncated).is_some();
            match answer.form() {
                Form::Exact => is_shared || is_marked || reply.text.len() <= MAX_UNLABELLED_BYTES,
                Form::Prose => false,
                Form::Phrase => {
                    is_shared
                        || is_marked && answer.spelling.split_whitespace().count() <= MAX_LONE_WORDS
                }
            }
        };
        2 * answers.iter().filter(is_short).count() >= answers.len()
    }

    /// Picks the strategy, and hands it the first replies.
    fn pick(&mut self, state: &mut SwarmState) {
        let mut picked: Box<dyn Strategy> = if self.has_short_answer(&state.job) {
            let spec = VoteSpec::default();
            state.pick(StrategySpec::Vote(spec.clone()), "the task has one short answer");
            Box::new(Vote::new(&spec, state))
        } else {
            state.pick(StrategySpec::Best, "the task calls for a written reply");
            Box::new(Best::new(state))
        };
        for reply in std::mem::take(&mut self.first_replies) {
            picked.on_result(&reply.worker.clone(), Ok(reply), state);
        }
        self.picked = Some(picked);
    }
}

impl Strategy for Auto {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.picked.is_none() {
            while self.first_replies.len() as u32 + state.in_flight() < FIRST_REPLIES
                && state.samples_left() > 0
                && !state.workers_would_fail()
            {
                state.sample(self.prompt.clone());
            }
            if state.in_flight() == 0 {
                self.pick(state);
            }
        }
        self.picked.as_mut()?.advance(state)
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        match &mut self.picked {
            Some(picked) => picked.on_result(worker, result, state),
            None => self.first_replies.extend(result.ok()),
        }
    }

    fn on_timeout(&mut self, state: &mut SwarmState) {
        if self.picked.is_none() {
            self.pick(state);
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        self.picked.as_ref().ok_or_else(|| builder.no_answer_error())?.conclude(builder)
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{
        Message, Role,
        StrategyName::{self, Best, Merge, Vote},
    };

    use super::{Job, Prompt, stated};
    use crate::swarm::strategies::simulation::{job, simulate};

    #[test]
    fn only_the_form_of_a_task_decides_before_any_reply() {
        for (task, strategy) in [
            ("Warum fiel die Brücke?\nA) Wind\nB) Rost", Some(Vote)),
            ("1. Qui a écrit Emma ?\n2. Combien de lunes a Mars ?", Some(Merge)),
            ("Write to my landlord, and ask:\n1. When?\n2. Why?", None),
            ("Compare the plans (USA) and (5 GB)", None),
            ("Plan a week of dinners", None),
        ] {
            let prompt = Prompt::of(vec![Message::new(Role::User, task)]);
            let picked = stated(&Job { prompt, ..job(StrategyName::Auto, 40) });
            assert_eq!(picked.map(|(spec, _)| spec.name()), strategy, "{task}");
        }
    }

    #[test]
    fn the_first_replies_decide_and_none_is_wasted() {
        let note = |n: u32| format!("Dear Jo, here is note {n}.\nFinal answer: see above");
        let (one, two, three) = (note(1), note(2), note(3));
        let advice =
            ["Final answer: Rent for now", "Final answer: Go on renting", "Final answer: Rent"];
        let recipes = [20, 40, 60].map(|n| format!("{}\nServes: {n}", "Stir it well. ".repeat(40)));
        for (replies, strategy, text, calls) in [
            (&["Final answer: 42"][..], Vote, "42", 3),
            (&["Paris"], Vote, "Paris", 3),
            (&["!", "7", "42", "42", "42", "42"], Vote, "42", 6),
            (&["Hello there!", "Hi, Jo.", "Good morning."], Best, "Hello there!", 4),
            (&[&*one, &*two, &*three], Best, "Dear Jo, here is note 1.", 4),
            (&advice, Best, "Rent for now", 4),
            (&[&*recipes[0], &*recipes[1], &*recipes[2]], Best, &*recipes[0], 4),
            (&["Once upon a~"], Best, "Once upon a~", 3),
        ] {
            let mut replies = replies.iter().cycle();
            let (result, started) =
                simulate(job(StrategyName::Auto, 40), |_| replies.next().unwrap().to_string());
            let output = result.unwrap();
            assert_eq!((output.strategy, &*output.text, started), (strategy, text, calls));
        }
    }
}
