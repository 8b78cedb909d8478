//! `auto`: picks a strategy from the job's fields and the shape of its task, with no model call.
//!
//! In doubt it votes, which is the one strategy of measured quality, and copes with any task.

use ghostswarm_protocol::{Job, Stop, StrategyName};

use crate::swarm::reading::{list, words};

/// With fewer samples, no other strategy has room to work.
const FEWEST_SAMPLES: u32 = 3;
/// What is asked stands at the start or the end of a long task, and the rest is material.
const ASKING_BYTES: usize = 400;

const ASKS_WHY: &[&str] = &["why", "what causes", "what is causing", "what's causing"];
const FAULTS: &[&str] = &[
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
const DIAGNOSES: &[&str] = &["debug", "diagnose", "troubleshoot", "find the root cause"];
const COUNTS: &[&str] = &["how many", "how much", "which of", "yes or no", "true or false"];
/// With these, a task that opens like a survey still has a short answer.
const ONE_THING: &[&str] = &[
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
const SURVEYS: &[&str] = &[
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
const WEIGHS: &[&str] =
    &["should i", "should we", "which is better", "is it better", "is it worth"];
const SEARCHES: &[&str] = &["prove", "plan", "make a plan", "find a sequence", "find a way"];

/// The strategy, and the reason for a person to read.
pub(in crate::swarm) fn pick(job: &Job) -> (StrategyName, &'static str) {
    let task = job.prompt.question();
    let head = &task[..task.floor_char_boundary(ASKING_BYTES)];
    let tail = &task[task.ceil_char_boundary(task.len().saturating_sub(ASKING_BYTES))..];
    let asking = words(head) + &words(tail);
    let mentions = |all: &[&str]| all.iter().any(|each| asking.contains(&format!(" {each} ")));
    let opening = words(head).replacen(" please ", " ", 1);
    let opens = |all: &[&str]| all.iter().any(|each| opening.starts_with(&format!(" {each} ")));

    if job.check.is_some() {
        (StrategyName::Verify, "the job has a check")
    } else if !job.parts.is_empty() {
        (StrategyName::Merge, "the job has parts")
    } else if job.merge_instructions.is_some() || job.is_team() && job.vote_on.is_empty() {
        (StrategyName::Merge, "the job's fields call for a merge")
    } else if job.prompt.sampling.structured() || job.stop == Stop::Never {
        (StrategyName::Vote, "the job's fields call for a vote")
    } else if job.samples < FEWEST_SAMPLES {
        (StrategyName::Vote, "there are too few samples for another strategy")
    } else if !questions(&task).is_empty() {
        (StrategyName::Merge, "the task is a list of questions")
    } else if has_choices(&task) || mentions(COUNTS) {
        (StrategyName::Vote, "the task has one short answer")
    } else if opens(DIAGNOSES) || (mentions(ASKS_WHY) && mentions(FAULTS)) {
        (StrategyName::Hypothesis, "the task asks why something fails")
    } else if opens(SURVEYS)
        && mentions(ONE_THING)
        && !mentions(WEIGHS)
        && !mentions(&["for each", "pros and cons"])
    {
        (StrategyName::Vote, "the task has one short answer")
    } else if opens(SURVEYS) || mentions(&["pros and cons"]) {
        (StrategyName::Merge, "the task covers several things")
    } else if opens(WEIGHS) {
        (StrategyName::Debate, "the task asks for a judgement")
    } else if opens(SEARCHES) && !task.trim_end().ends_with('?') {
        (StrategyName::Tree, "the task takes several steps that can each go wrong")
    } else {
        (StrategyName::Vote, "nothing in the task calls for more than a vote")
    }
}

/// The items of a task that is a list of two or more questions. Empty for any other.
pub(super) fn questions(task: &str) -> Vec<String> {
    let items = list(task);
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
    use ghostswarm_protocol::{Message, Prompt, Role};

    use super::*;
    use crate::swarm::strategies::rehearsal::job;

    #[test]
    fn it_picks_by_what_is_asked() {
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
            assert_eq!(pick(&Job { prompt, ..job(StrategyName::Auto, 40) }).0, strategy, "{task}");
        }
    }
}
