//! Reads a request's `input` and `tools`, with errors that name the entry at fault.

use std::fmt::Display;

use ghostswarm_protocol::Message;
use ghostswarm_wire::responses::{ClientTools, Input, pair_calls};
use serde_json::{Value, json};

use crate::http::{error::ApiError, turn::options_left_out};

/// The hosted tools that this server's tools can stand in for, by the start of their types.
const STAND_INS: [(&str, &[&str]); 3] = [
    ("web_search", &["web_search", "fetch_page"]),
    ("code_interpreter", &["execute_code"]),
    ("image_generation", &["generate_image"]),
];

pub fn items(input: Option<Value>) -> Result<Vec<Value>, ApiError> {
    match input {
        Some(Value::String(text)) => Ok(vec![json!({"role": "user", "content": text})]),
        Some(Value::Array(items)) => Ok(items),
        _ => Err(ApiError::invalid("input", "`input` must be a string, or a list of items")),
    }
}

/// Collects the declared tools, and those that items have added since.
pub fn tools(declared: &[Value], items: &[Value]) -> Result<ClientTools, ApiError> {
    let mut tools = ClientTools::default();
    for (index, tool) in declared.iter().enumerate() {
        tools.add(tool).map_err(|why| invalid("tools", index, why))?;
    }
    for (index, item) in items.iter().enumerate() {
        tools.add_loaded(item).map_err(|why| invalid("input", index, why))?;
    }
    Ok(tools)
}

/// Returns the names of the server's tools that stand in for the hosted ones.
pub fn stand_ins(
    declared: &[Value],
    tools: &ClientTools,
    warnings: &mut Vec<String>,
) -> Vec<String> {
    const MOST_NAMED: usize = 10;
    let (mut names, mut left_out) = (Vec::new(), Vec::new());
    for kind in &tools.hosted {
        match STAND_INS.iter().find(|(start, _)| kind.starts_with(start)) {
            Some((_, ours)) => names.extend(ours.iter().map(ToString::to_string)),
            None => left_out.push(kind),
        }
    }
    warnings.extend(left_out.iter().take(MOST_NAMED).map(|kind| {
        format!("the tool `{kind}` was left out, because this server has nothing in its place")
    }));
    let served = declared.iter().filter_map(|tool| {
        let kind = tool["type"].as_str()?;
        STAND_INS.iter().any(|(start, _)| kind.starts_with(start)).then_some((kind, tool))
    });
    warnings.extend(served.take(MOST_NAMED).flat_map(|(kind, tool)| options_left_out(kind, tool)));
    names.sort();
    names.dedup();
    names
}

/// Appends items to a conversation, and checks that every call then has its output.
pub fn append(
    mut messages: Vec<Message>,
    items: Vec<Value>,
    tools: &ClientTools,
    warnings: &mut Vec<String>,
) -> Result<Vec<Message>, ApiError> {
    let input = Input::read(items, tools).map_err(|(index, why)| invalid("input", index, why))?;
    warnings.extend(input.left_out.iter().map(|kind| {
        format!("items of type `{kind}` were left out, because a provider's own tool made them")
    }));
    messages.extend(input.messages);
    pair_calls(messages).map_err(|why| ApiError::invalid("input", why))
}

fn invalid(list: &str, index: usize, why: impl Display) -> ApiError {
    let param = format!("{list}[{index}]");
    ApiError::invalid(&param, format!("`{param}` {why}"))
}
