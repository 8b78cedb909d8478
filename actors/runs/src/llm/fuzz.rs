//! The fuzz target for the thinking and the tool calls in a reply's text. `scripts/fuzz` runs it.

use ghostswarm_protocol::{Delta, Finish, Prompt, Reply, ToolDeclaration, ports::ReplyEnd};
use serde_json::json;

use super::reader::ReplyReader;

/// Asserts that the reply is the same however `text` is split into chunks. Returns the tool calls
/// that are found when the reply ends normally.
pub fn calls(text: &str) -> Vec<String> {
    let types = json!({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}});
    let prompt =
        Prompt { tools: vec![ToolDeclaration::server_tool("f", "", &types)], ..Prompt::default() };
    let characters: Vec<_> = text.split_inclusive(|_| true).collect();
    let mut calls = Vec::new();
    for (omits_open_tag, finish) in
        [(true, Finish::Stop), (false, Finish::Length), (false, Finish::Stop)]
    {
        let [cut, whole] = [&characters[..], &[text]].map(|chunks| {
            let Reply { text, thinking, tool_calls, .. } =
                read(&prompt, chunks, omits_open_tag, finish);
            let functions = tool_calls.into_iter().map(|call| call.function);
            (text, thinking, functions.map(|it| it.name + &it.arguments).collect::<Vec<_>>())
        });
        assert_eq!(cut, whole);
        calls = whole.2;
    }
    calls
}

fn read(prompt: &Prompt, chunks: &[&str], starts_thinking: bool, finish: Finish) -> Reply {
    let mut reader = ReplyReader::new(prompt, starts_thinking, true);
    for chunk in chunks {
        reader.push(Delta::Text((*chunk).to_owned()));
    }
    reader.finish(ReplyEnd { finish, ..ReplyEnd::default() }).reply
}

#[test]
fn the_seed_reaches_both_forms_of_call() {
    let found = calls(include_str!("../../../../tests/fuzz/seeds/calls/forms"));
    assert_eq!(found, [r#"f{"n":1}"#, r#"f{"s":"a < b","n":2}"#]);
}
