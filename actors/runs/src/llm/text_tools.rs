//! Writes the prompt for a model that has no native tool calls.

use ghostswarm_protocol::{Content, Message, Prompt, Role, ToolCall};
use serde_json::json;

const INSTRUCTIONS: &str = include_str!("../../../prompts/text_tools.md");

/// Rewrites the prompt with its tools, calls and results as plain messages.
pub(super) fn as_text(prompt: &Prompt) -> Prompt {
    let mut messages: Vec<Message> = Vec::new();
    let mut after_result = false;
    for message in &prompt.messages {
        let is_result = message.role == Role::Tool;
        let follows_result = std::mem::replace(&mut after_result, is_result);
        if is_result {
            let response = format!("<tool_response>\n{}\n</tool_response>", message.content.text());
            match messages.last_mut().filter(|_| follows_result) {
                Some(Message { content: Content::Text(text), .. }) => {
                    text.extend(["\n", &response])
                }
                _ => messages.push(Message::new(Role::User, response)),
            }
        } else if message.tool_calls.is_empty() {
            messages.push(message.clone());
        } else {
            let calls = message.tool_calls.iter().map(|ToolCall { function, .. }| {
                let arguments = serde_json::from_str(&function.arguments)
                    .unwrap_or_else(|_| json!(function.arguments));
                format!(
                    "<tool_call>{}</tool_call>",
                    json!({"name": function.name, "arguments": arguments})
                )
            });
            let lines: Vec<_> =
                [message.content.text().into_owned()].into_iter().chain(calls).collect();
            messages.push(Message::new(Role::Assistant, lines.join("\n").trim_start()));
        }
    }
    let mut plain = Prompt { tools: Vec::new(), ..prompt.with_messages(messages) };
    if prompt.may_call_tools() {
        let list: Vec<_> = prompt.tools.iter().map(|tool| tool.function().to_string()).collect();
        let requirement = match &prompt.tool_choice {
            Some(choice) if choice == "required" => "\nYou must call a tool now.".into(),
            Some(choice) => choice["function"]["name"]
                .as_str()
                .map(|name| format!("\nYou must call {name} now."))
                .unwrap_or_default(),
            None => String::new(),
        };
        plain.instruct(&format!("{INSTRUCTIONS}{}{requirement}", list.join("\n")));
    }
    plain
}
