//! Tests of the vote on a client's tool calls, which every strategy shares.

use ghostswarm_protocol::{Assignment, Job, StrategyName, SwarmOutput, ToolDeclaration};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::simulation::{job, quotations, simulate};

const OSLO: &str = r#"@weather {"city": "Oslo", "days": 1}"#;
const OSLO_REORDERED: &str = r#"@weather {"days":1.0,"city":"Oslo"}"#;
const ROME: &str = r#"@weather {"city": "Rome", "days": 1}"#;
const OSLO_SPELLED: &str = r#"weather({"city":"Oslo","days":1})"#;
const TEXT: &str = "Final answer: 391";

fn with_tools(mut job: Job, tool_choice: Option<Value>) -> Job {
    job.prompt.tools = vec![ToolDeclaration::of_client("weather", &json!({}))];
    job.prompt.tool_choice = tool_choice;
    job
}

/// Returns a script that gives these replies in turn. A worker without tools cannot call one.
fn in_turn<'a>(replies: &'a [&str]) -> impl FnMut(&Assignment) -> String + 'a {
    let mut replies = replies.iter().cycle().take(2000);
    move |work| match replies.next().expect("the job never ends") {
        call if call.starts_with('@') && work.prompt.tools.is_empty() => TEXT.into(),
        reply => reply.to_string(),
    }
}

fn vote(replies: &[&str], tool_choice: Option<Value>) -> (SwarmOutput, usize) {
    let job = with_tools(job(StrategyName::Auto, 40), tool_choice);
    let (result, started) = simulate(job, in_turn(replies));
    (result.unwrap(), started)
}

#[test]
fn equal_calls_vote_together_and_a_text_competes_with_them() {
    for (replies, answer, agreement, calls) in [
        (&[OSLO, OSLO_REORDERED][..], OSLO_SPELLED, 1.0, 3),
        (&[ROME, OSLO, OSLO_REORDERED, OSLO, OSLO], OSLO_SPELLED, 0.8, 5),
        (&[TEXT, OSLO, OSLO, OSLO, OSLO], OSLO_SPELLED, 0.8, 5),
        (&["@weather {\"city", OSLO, OSLO, OSLO], OSLO_SPELLED, 1.0, 4),
        (&[OSLO, TEXT, TEXT, TEXT, TEXT], "391", 0.8, 5),
        (&[TEXT], "391", 1.0, 3),
        (&["@a\nb", "@b\na"], "a({})\nb({})", 1.0, 3),
    ] {
        let (output, started) = vote(replies, None);
        assert_eq!((&*output.answer, output.agreement, started), (answer, agreement, calls));
        assert_eq!(output.tool_calls.is_empty(), answer == "391");
    }
}

#[test]
fn free_text_votes_for_its_tool_and_a_judge_chooses() {
    let mut numbers = 1..;
    let (result, started) = simulate(with_tools(job(StrategyName::Auto, 40), None), |work| {
        match quotations(work, "reply").iter().position(|call| call.contains("print(2)")) {
            Some(index) if work.prompt.tools.is_empty() => format!("Best: {}", index + 1),
            _ => format!(r#"@run {{"source": "print({})"}}"#, numbers.next().unwrap()),
        }
    });
    let output = result.unwrap();
    assert_eq!(output.tool_calls[0].function.arguments, r#"{"source": "print(2)"}"#);
    assert_eq!((&*output.votes[0].answer, output.judged, started), ("run", true, 4));
}

#[test]
fn a_forced_tool_is_voted_field_by_field() {
    let replies = [
        r#"@weather {"a": 9, "b": 2, "c": 3}"#,
        r#"@weather {"a": 1, "b": 9, "c": 3}"#,
        r#"@weather {"a": 1, "b": 2, "c": 9, "d": 4}"#,
    ];
    let (output, _) = vote(&replies, Some("required".into()));
    let arguments: Value = serde_json::from_str(&output.tool_calls[0].function.arguments).unwrap();
    assert_eq!(arguments, json!({"a": 1, "b": 2, "c": 3}));
    assert!(output.field_agreement.unwrap().values().all(|share| (0.5..0.8).contains(share)));
}

proptest! {
    #[test]
    fn every_strategy_ends_within_its_samples_whatever_is_called(
        strategy in prop::sample::select(StrategyName::selectable()),
        samples in 1..20u32,
        is_forced: bool,
        replies in prop::collection::vec(
            prop::sample::select(&[OSLO, ROME, TEXT, "@weather {", "@run {\"code\": \"f(1)\"}", "!", "$", "", "1. a\n2. b"][..]),
            1..8,
        ),
    ) {
        let job = with_tools(job(strategy, samples), is_forced.then(|| "required".into()));
        if let (Ok(output), _) = simulate(job, in_turn(&replies)) {
            prop_assert!(output.samples_used <= samples && !output.answer.is_empty());
        }
    }
}
