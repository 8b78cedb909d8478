//! Plays a strategy against a script, with no actors.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Assignment, Checked, ErrorCode, Job, Message, Output, Pace, Prompt, Role, RunError, RunId,
    StrategyName, SwarmOutput, Usage, WorkerOutput,
};
use ghostswarm_runs::run::Ended;

use crate::swarm::crew::SwarmState;

pub fn job(strategy: StrategyName, samples: u32) -> Job {
    let prompt = Prompt::of(vec![Message::new(Role::User, "Task")]);
    Job { prompt, strategy, samples, pace: Some(Pace::Thrifty), ..Job::default() }
}

/// Workers end in the order of starting. The reply `!` is a failure and `$` a spent budget, each
/// character of a reply counts as 100 tokens, and a check passes a reply that holds `right`.
/// A reply that ends in `~` is cut off, `?` is an invalid request, and `127` is that exit code.
/// Gives the result and the number of workers started.
pub fn play(
    job: Job,
    mut script: impl FnMut(&Assignment) -> String,
) -> (Result<SwarmOutput, RunError>, usize) {
    let (id, mut queue) = (RunId::from("job"), VecDeque::new());
    let mut crew = SwarmState::new(id.clone(), job, None);
    let mut strategy = super::start(&mut crew);
    loop {
        if let Some(reason) = strategy.advance(&mut crew) {
            let result = strategy.conclude(reason, &crew).map(|outcome| outcome.output);
            return (result, crew.workers.len());
        }
        queue.extend(crew.orders.drain(..));
        let (name, assignment) = queue.pop_front().expect("the strategy waits for nobody");
        let (worker, text) = (id.child(&name), script(&assignment));
        let usage = Usage::of_call(0, 100 * text.len() as u64, None, false);
        let checked = Checked {
            passed: text.contains("right"),
            output: String::new(),
            exit_code: text.parse().ok(),
        };
        let check = assignment.check.map(|_| checked);
        let result = match &*text {
            "!" => Err(RunError::new(ErrorCode::UpstreamError, "down")),
            "?" => Err(RunError::new(ErrorCode::InvalidRequest, "odd")),
            "$" => Err(RunError::new(ErrorCode::BudgetExceeded, "spent")),
            _ => Ok(Output::Worker(WorkerOutput {
                truncated: text.ends_with('~'),
                text,
                check,
                invalid: None,
            })),
        };
        let report = crew.receive(Ended { id: worker.clone(), usage, result });
        strategy.on_result(&worker, report, &mut crew);
    }
}

mod tests {
    use ghostswarm_protocol::{Check, NamedAgent, Stop, StopReason};
    use proptest::prelude::*;

    use super::*;

    const REPLIES: [&str; 12] = [
        "!",
        "$",
        "",
        "Final answer: 1",
        "Final answer: 2",
        "Final answer: right",
        "1. a\n2. b\n3. c\n4. d",
        "Score: 9",
        "Score: 0",
        "Verdict: refuted",
        "Verdict: confirmed",
        "Here are a good many words of prose",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..Default::default() })]

        #[test]
        fn whatever_workers_say_every_strategy_ends_within_its_samples(
            strategy in prop::sample::select(&StrategyName::ALL[..]),
            samples in 1..30u32,
            (fast, never, checked) in any::<(bool, bool, bool)>(),
            replies in prop::collection::vec(prop::sample::select(&REPLIES[..]), 1..12),
        ) {
            let checked = strategy == StrategyName::Verify || (checked && strategy == StrategyName::Tree);
            let job = Job {
                pace: Some(if fast { Pace::Fast } else { Pace::Thrifty }),
                stop: if never { Stop::Never } else { Stop::Early },
                check: checked.then(|| Check::default().into()),
                ..job(strategy, samples)
            };
            let mut replies = replies.iter().cycle().take(1000);
            if let (Ok(output), _) = play(job, |_| replies.next().expect("it never ends").to_string()) {
                prop_assert!(output.samples_used <= samples && !output.answer.is_empty());
                let verified = output.stop_reason == StopReason::Verified;
                prop_assert_eq!(verified, checked && output.answer == "right");
            }
        }

        #[test]
        fn whatever_a_team_says_it_ends_and_accounts_for_every_agent(
            strategy in prop::sample::select(&[StrategyName::Vote, StrategyName::Merge, StrategyName::Debate][..]),
            (size, spare) in (1..7u32, 0..20u32),
            replies in prop::collection::vec(prop::sample::select(&REPLIES[..]), 1..12),
        ) {
            let agent = |n: u32| NamedAgent { name: n.to_string(), instructions: "Mind.".into(), node: None, tools: None };
            let job = Job { agents: (0..size).map(agent).collect(), ..job(strategy, size + spare) };
            let mut replies = replies.iter().cycle().take(1000);
            if let (Ok(output), _) = play(job, |_| replies.next().expect("it never ends").to_string()) {
                prop_assert!(strategy == StrategyName::Merge || output.samples_used <= size + spare);
                for name in (0..size).map(|n| n.to_string()) {
                    let is_missing = output.missing.iter().any(|missing| missing.part == name);
                    prop_assert!(is_missing || output.workers.iter().any(|said| said.agent == name));
                }
            }
        }
    }
}
