//! A test harness that runs a strategy against scripted replies, with no actors or server, and the
//! tests that hold for every strategy.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Assignment, Checked, ErrorCode, FunctionCall, Job, Message, Output, Prompt, ProposedCalls,
    Role, RunError, RunId, StrategyFields, StrategyName, StrategySpec, SwarmOutput, ToolCall,
    Usage, WorkerOutput,
};
use ghostswarm_runs::run::Ended;

use super::machine::{Next, StateMachine};
use crate::swarm::state::Environment;

/// Returns a job with default settings. A `verify` job gets the check that it requires.
pub fn job(strategy: StrategyName, samples: u32) -> Job {
    let check = (strategy == StrategyName::Verify).then(Default::default);
    job_with(StrategyFields { strategy, check, ..StrategyFields::default() }, samples)
}

pub fn job_with(fields: StrategyFields, samples: u32) -> Job {
    let prompt = Prompt::of(vec![Message::new(Role::User, "Task")]);
    Job { prompt, strategy: StrategySpec::try_from(fields).unwrap(), samples, ..Job::default() }
}

/// Runs a job to its end, and returns its result and the number of workers that it started.
///
/// Workers end in the order in which they started, and `script` gives each one's reply. Each
/// character of a reply counts as 100 tokens. Some replies have a special meaning:
///
/// - `!` is a failure of the node, `?` an invalid request, and `$` a spent budget.
/// - A reply that ends in `~` ran out of output tokens.
/// - A reply that starts with `@` calls the client's tools, with a name and arguments on each line.
/// - A check passes a reply that contains `right`, and takes a number as its exit code.
pub fn simulate(
    job: Job,
    mut script: impl FnMut(&Assignment) -> String,
) -> (Result<SwarmOutput, RunError>, usize) {
    let id = RunId::from("job");
    let mut machine = StateMachine::new(id.clone(), job, Environment::default());
    let (mut in_flight, mut started) = (VecDeque::new(), 0);
    loop {
        match machine.advance().next {
            Next::Stop(reason) => {
                return (machine.conclude(reason).map(|outcome| outcome.output), started);
            }
            Next::Start(assignments) => {
                started += assignments.len();
                in_flight.extend(assignments);
            }
        }
        let next = in_flight.pop_front().expect("the strategy left no worker in flight");
        let text = script(&next.assignment);
        machine.on_result(ended(id.child(&next.name), &next.assignment, text));
    }
}

fn ended(id: RunId, assignment: &Assignment, text: String) -> Ended {
    let usage = Usage::of_call(0, 100 * text.len() as u64, None, false);
    let check = assignment.check.as_ref().map(|_| Checked {
        passed: text.contains("right"),
        output: String::new(),
        exit_code: text.parse().ok(),
    });
    let result = match &*text {
        "!" => Err(RunError::new(ErrorCode::UpstreamError, "down")),
        "?" => Err(RunError::new(ErrorCode::InvalidRequest, "odd")),
        "$" => Err(RunError::new(ErrorCode::BudgetExceeded, "spent")),
        _ => {
            let truncated = text.ends_with('~');
            let output = match text.strip_prefix('@') {
                Some(calls) => {
                    WorkerOutput { calls: Some(proposed(calls).into()), ..Default::default() }
                }
                None => WorkerOutput { text, truncated, check, ..Default::default() },
            };
            Ok(Output::Worker(output))
        }
    };
    Ended { id, usage, result }
}

fn proposed(calls: &str) -> ProposedCalls {
    let call = |line: &str| {
        let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let function = FunctionCall { name: name.into(), arguments: arguments.into() };
        ToolCall { function, ..ToolCall::default() }
    };
    ProposedCalls { tool_calls: calls.lines().map(call).collect(), ..Default::default() }
}

/// Returns the texts that an assignment's prompt quotes in this tag.
pub fn quotations(assignment: &Assignment, tag: &str) -> Vec<String> {
    let (open, close) = (format!("<{tag}"), format!("\n</{tag}>"));
    let inside = |rest: &str| {
        let body = rest.split_once('>')?.1.strip_prefix('\n')?;
        Some(body.split_once(&close)?.0.to_owned())
    };
    let question = assignment.prompt.question();
    question.split(&open).skip(1).filter_map(inside).collect()
}

mod tests {
    use ghostswarm_protocol::{NamedAgent, Pace, Stop, StopReason};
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

    #[test]
    fn strategies_cope_with_a_model_that_ignores_their_instructions() {
        use StrategyName::{Auto, Best, Debate, Hypothesis, Merge, Synthesize, Tree};
        for strategy in [Merge, Debate, Tree, Hypothesis, Best, Synthesize, Auto] {
            let (result, _) = simulate(job(strategy, 40), |_| "So.\nFinal answer: 42".into());
            let output = result.unwrap();
            assert_eq!(output.answer, "42", "{strategy:?}");
            assert!(output.text.contains("42") && !output.text.contains("Final"), "{strategy:?}");
        }
    }

    #[test]
    fn workers_are_named_by_the_order_of_their_requests() {
        let mut machine = StateMachine::new(
            RunId::from("job"),
            job(StrategyName::Vote, 40),
            Environment::default(),
        );
        let Next::Start(assignments) = machine.advance().next else { panic!("the job stopped") };
        let names: Vec<_> = assignments.iter().map(|each| &*each.name).collect();
        assert_eq!(names, ["w0000", "w0001", "w0002"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..Default::default() })]

        #[test]
        fn whatever_workers_reply_every_strategy_ends_within_its_samples(
            strategy in prop::sample::select(StrategyName::selectable()),
            samples in 1..30u32,
            (fast, never, checked) in any::<(bool, bool, bool)>(),
            replies in prop::collection::vec(prop::sample::select(&REPLIES[..]), 1..12),
        ) {
            let checked = strategy == StrategyName::Verify || (checked && strategy == StrategyName::Tree);
            let fields = StrategyFields { strategy, check: checked.then(Default::default), ..Default::default() };
            let job = Job {
                pace: if fast { Pace::Fast } else { Pace::Thrifty },
                stop: if never { Stop::Never } else { Stop::Early },
                ..job_with(fields, samples)
            };
            let mut replies = replies.iter().cycle().take(1000);
            if let (Ok(output), _) = simulate(job, |_| replies.next().expect("the job never ends").to_string()) {
                prop_assert!(output.samples_used <= samples && !output.answer.is_empty());
                let verified = output.stop_reason == StopReason::Verified;
                prop_assert_eq!(verified, checked && output.answer == "right");
            }
        }

        #[test]
        fn whatever_a_team_replies_the_job_ends_and_accounts_for_every_agent(
            strategy in prop::sample::select(&[StrategyName::Vote, StrategyName::Merge, StrategyName::Debate][..]),
            (size, spare) in (1..7u32, 0..20u32),
            replies in prop::collection::vec(prop::sample::select(&REPLIES[..]), 1..12),
        ) {
            let agent = |n: u32| NamedAgent { name: n.to_string(), instructions: "Help.".into(), node: None, tools: None };
            let fields = StrategyFields { strategy, agents: (0..size).map(agent).collect(), ..Default::default() };
            let job = job_with(fields, size + spare);
            let mut replies = replies.iter().cycle().take(1000);
            if let (Ok(output), _) = simulate(job, |_| replies.next().expect("the job never ends").to_string()) {
                prop_assert!(strategy == StrategyName::Merge || output.samples_used <= size + spare);
                for name in (0..size).map(|n| n.to_string()) {
                    let is_missing = output.missing.iter().any(|missing| missing.part == name);
                    prop_assert!(is_missing || output.workers.iter().any(|reply| reply.agent == name));
                }
            }
        }
    }
}
