use ghostswarm_protocol::{FunctionCall, Message, Role, ToolCall, Usd};
use serde_json::{Value, json};

use super::*;

fn tools(declared: &[Value]) -> ClientTools {
    let mut tools = ClientTools::default();
    declared.iter().for_each(|tool| tools.add(tool).unwrap());
    tools
}

#[test]
fn every_kind_of_call_returns_to_the_name_and_arguments_that_the_model_wrote() {
    let function = |name: &str| json!({"type": "function", "name": name});
    let long = "n".repeat(70);
    let tools = tools(&[
        function("a__b"),
        json!({"type": "namespace", "name": "a", "tools": [function("b")]}),
        json!({"type": "namespace", "name": long, "tools": [function("x"), function("y")]}),
        json!({"type": "custom", "name": "patch"}),
        json!({"type": "shell"}),
        json!({"type": "apply_patch"}),
        json!({"type": "tool_search", "execution": "client"}),
    ]);
    assert_eq!(tools.declarations.len(), 8);
    for tool in &tools.declarations {
        assert!(tool.name.len() <= 64);
        let arguments = r#"{"input":"a\n\"b\""}"#.into();
        let function = FunctionCall { name: tool.name.to_string(), arguments };
        let call = ToolCall { id: "c".into(), function, ..ToolCall::default() };
        let input = Input::read(vec![json!(tools.item(call.clone()))], &tools).unwrap();
        assert_eq!(input.messages[0].tool_calls, [call]);
    }
}

#[test]
fn thinking_goes_back_in_its_place_unless_it_is_left_out() {
    let reasoning =
        |id| json!({"type": "reasoning", "summary": [], "id": id, "encrypted_content": "x"});
    let call = |id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}", "id": id});
    let message = json!({
        "type": "message", "role": "assistant", "id": "m", "status": "completed", "phase": "commentary",
        "content": [{"type": "output_text", "text": "Wait", "annotations": []}],
    });
    let items = [reasoning("r1"), message, call("a"), reasoning("r2"), call("b"), reasoning("r3")];
    let Output { text, tool_calls, provider_data, .. } = Output::read(&items);
    let turn = [Message { tool_calls, provider_data, ..Message::new(Role::Assistant, text) }];
    assert_eq!(input_items(&turn, true, false), items[..5]);
    let elsewhere = input_items(&turn, false, false);
    assert_eq!(elsewhere.len(), 3);
    assert!(elsewhere.iter().all(|item| item["id"].is_null() && item["phase"].is_null()));
}

#[test]
fn an_output_moves_to_just_after_its_call() {
    let items = vec![
        json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}),
        json!({"role": "user", "content": "Hurry"}),
        json!({"type": "function_call_output", "call_id": "a", "output": "Done"}),
    ];
    let messages = pair_calls(Input::read(items, &tools(&[])).unwrap().messages).unwrap();
    let roles: Vec<_> = messages.iter().map(|message| message.role).collect();
    assert_eq!(roles, [Role::Assistant, Role::Tool, Role::User]);
}

#[test]
fn images_and_files_survive_both_directions() {
    let parts = json!([
        {"type": "input_text", "text": "See"},
        {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "low"},
        {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AA"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]);
    let items = vec![
        json!({"type": "message", "role": "user", "content": parts}),
        json!({"type": "function_call_output", "call_id": "a", "output": parts}),
    ];
    let input = Input::read(items.clone(), &tools(&[])).unwrap();
    assert_eq!(input_items(&input.messages, true, false), items);
}

#[test]
fn usage_counts_reasoning_once_and_gives_the_billed_cost() {
    for output in [30, 10] {
        let usage = json!({
            "input_tokens": 100, "output_tokens": output, "total_tokens": 130, "cost": 0.5,
            "input_tokens_details": {"cached_tokens": 60},
            "output_tokens_details": {"reasoning_tokens": 20},
        });
        let counts = token_counts(&usage).unwrap();
        assert_eq!((counts.prompt, counts.completion), (100, 30));
        assert_eq!((counts.cached, counts.reasoning), (60, 20));
        assert_eq!(counts.cost, Usd::try_from(0.5).ok());
    }
}
