//! The `auto` strategy, which picks another one from the job's fields and the wording of its task,
//! with no model call.
//!
//! When in doubt it picks `vote`, the one strategy whose quality is measured, which copes with any
//! task.

use ghostswarm_protocol::{Job, MergeSpec, Stop, StrategySpec, VoteSpec};

use crate::swarm::parsing::{list_items, words};

/// With fewer samples than this, only `vote` can work.
const MIN_SAMPLES: u32 = 3;
/// Only this many bytes at each end of a task are searched for keywords. The middle of a long task
/// is usually material, not the request.
const REQUEST_BYTES: usize = 400;

const FIELDS_CALL_FOR_A_VOTE: &str = "the job's fields call for a vote";

const ASKS_WHY: &[&str] = &["why", "what causes", "what is causing", "what's causing"];
const FAILURE_WORDS: &[&str] = &[
    "fail",
    "fails",
    "failed",
    "failing",
    "crash",
    "crashes",
    "crashed",
    "crashing",
    "error",
    "errors",
    "exception",
    "traceback",
    "panic",
    "panics",
    "segfault",
    "hang",
    "hangs",
    "broken",
    "bug",
    "flaky",
    "leak",
    "leaks",
    "times out",
    "time out",
    "so slow",
    "not work",
    "not working",
    "doesn't work",
    "won't start",
    "won't compile",
];
const ASKS_TO_DEBUG: &[&str] = &["debug", "diagnose", "troubleshoot", "find the root cause"];
const ASKS_FOR_SHORT_ANSWER: &[&str] =
    &["how many", "how much", "which of", "yes or no", "true or false"];
/// A task with one of these phrases has a short answer, even if it opens like a survey.
const ASKS_FOR_ONE_THING: &[&str] = &[
    "which is",
    "which one",
    "what is the",
    "what's the",
    "who is",
    "positive or negative",
    "negative or neutral",
    "the sentiment",
    "one word",
];
const ASKS_FOR_SURVEY: &[&str] = &[
    "compare",
    "summarise",
    "summarize",
    "review",
    "research",
    "survey",
    "analyse",
    "analyze",
    "audit",
    "brainstorm",
    "write a report",
    "give an overview",
    "for each",
];
const ASKS_FOR_JUDGEMENT: &[&str] =
    &["should i", "should we", "which is better", "is it better", "is it worth"];
const ASKS_FOR_STEPS: &[&str] = &["prove", "plan", "make a plan", "find a sequence", "find a way"];

/// Returns the strategy to run, and the reason for a person to read.
pub(in crate::swarm) fn pick(job: &Job) -> (StrategySpec, &'static str) {
    let StrategySpec::Auto(Some(implied)) = &job.strategy else { return pick_by_task(job) };
    let reason = match **implied {
        StrategySpec::Verify(_) => "the job has a check",
        StrategySpec::Merge(_) if !implied.parts().is_empty() => "the job has parts",
        StrategySpec::Merge(_) => "the job's fields call for a merge",
        _ => FIELDS_CALL_FOR_A_VOTE,
    };
    (StrategySpec::clone(implied), reason)
}

fn pick_by_task(job: &Job) -> (StrategySpec, &'static str) {
    let vote = StrategySpec::Vote(VoteSpec::default());
    let merge = StrategySpec::Merge(MergeSpec::default());
    let task = job.prompt.question();
    let head = &task[..task.floor_char_boundary(REQUEST_BYTES)];
    let tail = &task[task.ceil_char_boundary(task.len().saturating_sub(REQUEST_BYTES))..];
    let request = words(head) + &words(tail);
    let mentions = |all: &[&str]| all.iter().any(|each| request.contains(&format!(" {each} ")));
    let opening = words(head).replacen(" please ", " ", 1);
    let opens = |all: &[&str]| all.iter().any(|each| opening.starts_with(&format!(" {each} ")));

    if job.prompt.sampling.structured() || job.stop == Stop::Never {
        (vote, FIELDS_CALL_FOR_A_VOTE)
    } else if job.samples < MIN_SAMPLES {
        (vote, "there are too few samples for another strategy")
    } else if !questions(&task).is_empty() {
        (merge, "the task is a list of questions")
    } else if has_choices(&task) || mentions(ASKS_FOR_SHORT_ANSWER) {
        (vote, "the task has one short answer")
    } else if opens(ASKS_TO_DEBUG) || (mentions(ASKS_WHY) && mentions(FAILURE_WORDS)) {
        (StrategySpec::Hypothesis, "the task asks why something fails")
    } else if opens(ASKS_FOR_SURVEY)
        && mentions(ASKS_FOR_ONE_THING)
        && !mentions(ASKS_FOR_JUDGEMENT)
        && !mentions(&["for each", "pros and cons"])
    {
        (vote, "the task has one short answer")
    } else if opens(ASKS_FOR_SURVEY) || mentions(&["pros and cons"]) {
        (merge, "the task covers several things")
    } else if opens(ASKS_FOR_JUDGEMENT) {
        (StrategySpec::Debate(VoteSpec::default()), "the task asks for a judgement")
    } else if opens(ASKS_FOR_STEPS) && !task.trim_end().ends_with('?') {
        (StrategySpec::Tree(None), "the task takes several steps that can each go wrong")
    } else {
        (vote, "nothing in the task calls for more than a vote")
    }
}

/// Returns the items of a task that is a list of two or more questions, and nothing for any other
/// task.
pub(super) fn questions(task: &str) -> Vec<String> {
    let items = list_items(task);
    if items.len() > 1 && items.iter().all(|item| item.ends_with(['?', '？'])) {
        items
    } else {
        Vec::new()
    }
}

fn has_choices(task: &str) -> bool {
    ["A", "B"].iter().all(|letter| {
        [format!("{letter})"), format!("\n{letter}. ")].iter().any(|mark| task.contains(mark))
    })
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{Message, Prompt, Role, StrategyName};

    use super::*;
    use crate::swarm::strategies::simulation::job;

    #[test]
    fn the_wording_of_the_task_picks_the_strategy() {
        for (task, strategy) in [
            ("What is 6 * 7?", StrategyName::Vote),
            ("Why is the sky blue?", StrategyName::Vote),
            ("Why did the bridge fail?\nA) Wind\nB) Rust", StrategyName::Vote),
            ("Plan A costs $5 and plan B $7. How much do both cost?", StrategyName::Vote),
            ("Compare 9.11 and 9.9: which is larger?", StrategyName::Vote),
            ("Analyze the sentiment of 'Fine': positive or negative", StrategyName::Vote),
            ("Plan A costs $5 a month. What is the cost of a year?", StrategyName::Vote),
            ("Plan a week in Rome", StrategyName::Tree),
            ("Write a haiku about a code review", StrategyName::Vote),
            ("KeyError: 'x'\nWhy does this fail?", StrategyName::Hypothesis),
            ("Please compare Rust, Go and Zig", StrategyName::Merge),
            ("1. Who wrote Emma?\n2. How many moons has Mars?", StrategyName::Merge),
            ("Should we rewrite it in Rust?", StrategyName::Debate),
            ("Prove that the root of 2 is irrational", StrategyName::Tree),
        ] {
            let prompt = Prompt::of(vec![Message::new(Role::User, task)]);
            assert_eq!(
                pick(&Job { prompt, ..job(StrategyName::Auto, 40) }).0.name(),
                strategy,
                "{task}"
            );
        }
    }
}
