//! Converts the items of a request's `input` to chat messages.

use std::collections::HashSet;

use ghostswarm_protocol::{Content, FunctionCall, Image, Message, Part, Role, ToolCall, excerpt};
use serde_json::{Value, json};

use crate::http::error::ApiError;

pub fn items(input: Option<Value>) -> Result<Vec<Value>, ApiError> {
    match input {
        Some(Value::String(text)) => Ok(vec![json!({"role": "user", "content": text})]),
        Some(Value::Array(items)) if !items.is_empty() => Ok(items),
        _ => Err(ApiError::invalid("input", "`input` must be a string, or a list of items")),
    }
}

/// Appends items to a conversation, and checks that every function call then has its output.
pub fn append(messages: &mut Vec<Message>, items: Vec<Value>) -> Result<(), ApiError> {
    let earlier = messages.len();
    for (index, item) in items.into_iter().enumerate() {
        let message = message(item).map_err(|why| {
            let param = format!("input[{index}]");
            ApiError::invalid(&param, format!("`{param}` {why}"))
        })?;
        let Some(message) = message else { continue };
        match messages[earlier..].last_mut() {
            // One assistant turn may be several items, but must become a single message.
            Some(turn) if turn.role == Role::Assistant && message.role == Role::Assistant => {
                let text = format!("{}{}", turn.content.text(), message.content.text());
                turn.content = Content::Text(text);
                turn.tool_calls.extend(message.tool_calls);
            }
            _ => messages.push(message),
        }
    }
    check_calls(messages).map_err(|why| ApiError::invalid("input", why))
}

/// Converts one item. Returns `None` for an item that the model is not shown.
fn message(mut item: Value) -> Result<Option<Message>, String> {
    if !item.is_object() {
        return Err("must be an object".into());
    }
    let kind = item["type"].as_str().unwrap_or("message").to_owned();
    let message = match kind.as_str() {
        "message" => {
            let role = serde_json::from_value(item["role"].take()).ok();
            let role = role
                .filter(|role| *role != Role::Tool)
                .ok_or("needs the `role` user, assistant, system or developer")?;
            let content = content(&mut item, "content")?;
            if role != Role::User && content.images() > 0 {
                return Err("may hold an image only with the `role` user".into());
            }
            Message { content, ..Message::new(role, "") }
        }
        "function_call" => {
            let function = FunctionCall {
                name: string(&mut item, "name")?,
                arguments: string(&mut item, "arguments")?,
            };
            let id = string(&mut item, "call_id")?;
            let tool_calls = vec![ToolCall { id, function, ..ToolCall::default() }];
            Message { tool_calls, ..Message::new(Role::Assistant, "") }
        }
        "function_call_output" => Message {
            tool_call_id: Some(string(&mut item, "call_id")?),
            content: content(&mut item, "output")?,
            ..Message::new(Role::Tool, "")
        },
        "reasoning" => return Ok(None),
        kind => return Err(format!("is of type `{}`, which is not supported", excerpt(kind, 40))),
    };
    Ok(Some(message))
}

fn string(object: &mut Value, field: &str) -> Result<String, String> {
    match object.get_mut(field).map(Value::take) {
        Some(Value::String(text)) => Ok(text),
        _ => Err(format!("lacks the string `{field}`")),
    }
}

fn content(item: &mut Value, field: &str) -> Result<Content, String> {
    match item[field].take() {
        Value::String(text) => Ok(Content::Text(text)),
        Value::Array(parts) => {
            parts.into_iter().map(part).collect::<Result<_, _>>().map(Content::of_parts)
        }
        _ => Err(format!("needs a string or a list of parts as its `{field}`")),
    }
}

fn part(mut part: Value) -> Result<Part, String> {
    let kind = part["type"].as_str().unwrap_or_default().to_owned();
    let read = match kind.as_str() {
        "input_text" | "output_text" | "text" => {
            string(&mut part, "text").map(|text| Part::Text { text })
        }
        "refusal" => string(&mut part, "refusal").map(|text| Part::Text { text }),
        "input_image" => string(&mut part, "image_url").map(|url| {
            let mut image_url = json!({"url": url});
            // Model servers accept no other values of `detail`.
            if let Some(detail @ ("low" | "high")) = part["detail"].as_str() {
                image_url["detail"] = detail.into();
            }
            Part::Image { image: Image(image_url) }
        }),
        _ => Err("is not supported; send text or an image, or PUT a file in /api/files".into()),
    };
    read.map_err(|why| format!("has a part of type `{}` that {why}", excerpt(&kind, 40)))
}

/// Checks that function calls and outputs pair up. A model server would refuse them too, but its
/// error would use the chat API's terms.
fn check_calls(messages: &[Message]) -> Result<(), String> {
    let mut open = HashSet::new();
    for message in messages {
        open.extend(message.tool_calls.iter().map(|call| call.id.as_str()));
        if let Some(id) = message.tool_call_id.as_deref().filter(|id| !open.remove(id)) {
            return Err(format!(
                "no function call awaits the output with `call_id` {}; send the call too, or `previous_response_id`",
                excerpt(id, 100)
            ));
        }
    }
    open.into_iter().min().map_or(Ok(()), |id| {
        Err(format!("the function call {} has no `function_call_output`", excerpt(id, 100)))
    })
}
