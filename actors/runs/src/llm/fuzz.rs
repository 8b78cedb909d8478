//! What `scripts/fuzz` checks of the thinking and the tool calls in a reply's text.

use ghostswarm_protocol::{Declaration, Delta, Finish, Prompt, Reply, ports::Ending};
use serde_json::json;

use super::reader::Reader;

/// Where the text is cut makes no difference. Gives the calls of a reply that ended by itself.
pub fn calls(text: &str) -> Vec<String> {
    let types = json!({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}});
    let prompt = Prompt { tools: vec![Declaration::ours("f", "", &types)], ..Prompt::default() };
    let characters: Vec<_> = text.split_inclusive(|_| true).collect();
    let mut calls = Vec::new();
    for (habit, finish) in [(true, Finish::Stop), (false, Finish::Length), (false, Finish::Stop)] {
        let [cut, whole] = [&characters[..], &[text]].map(|pieces| {
            let Reply { text, thinking, tool_calls, .. } = read(&prompt, pieces, habit, finish);
            let functions = tool_calls.into_iter().map(|call| call.function);
            (text, thinking, functions.map(|it| it.name + &it.arguments).collect::<Vec<_>>())
        });
        assert_eq!(cut, whole);
        calls = whole.2;
    }
    calls
}

fn read(prompt: &Prompt, pieces: &[&str], starts_thinking: bool, finish: Finish) -> Reply {
    let mut reader = Reader::new(prompt, starts_thinking);
    for piece in pieces {
        reader.push(Delta::Text((*piece).to_owned()));
    }
    reader.finish(Ending { finish, ..Ending::default() }).reply
}

#[test]
fn the_seed_reaches_both_forms_of_call() {
    let found = calls(include_str!("../../../../tests/fuzz/seeds/calls/forms"));
    assert_eq!(found, [r#"f{"n":1}"#, r#"f{"s":"a < b","n":2}"#]);
}
