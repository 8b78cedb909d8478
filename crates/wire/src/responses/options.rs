//! Tool choices, output formats and function declarations, in both directions. A prompt holds them
//! in the form of chat completions, which nests the fields that this API has flat.

use std::collections::HashSet;

use ghostswarm_protocol::ToolDeclaration;
use serde_json::{Value, json};

use super::{
    client_tools::ClientTools,
    json::{list, pick},
};

const FORMAT_FIELDS: [&str; 4] = ["name", "description", "schema", "strict"];

/// Reads `tool_choice`. A choice of `allowed_tools` removes the other declarations from `tools`.
/// The choice of a hosted tool becomes `auto`, with a warning.
pub fn read_tool_choice(
    choice: &Value,
    tools: &mut ClientTools,
    warnings: &mut Vec<String>,
) -> Result<Option<Value>, &'static str> {
    const INVALID: &str =
        "must be `auto`, `none`, `required`, or name a function or another of the `tools`";
    let mut choice = choice;
    if choice["type"] == "allowed_tools" {
        let allowed = list(&choice["tools"]);
        let names: HashSet<_> = allowed.iter().filter_map(|tool| tools.chosen(tool)).collect();
        let types: HashSet<_> = allowed.iter().filter_map(|tool| tool["type"].as_str()).collect();
        tools.declarations.retain(|tool| names.contains(&*tool.name));
        tools.hosted.retain(|kind| types.contains(kind.as_str()));
        choice = &choice["mode"];
    }
    let names_hosted = choice["type"].as_str().is_some_and(|kind| tools.hosted.contains(kind));
    let needs_hosted =
        choice == "required" && tools.declarations.is_empty() && !tools.hosted.is_empty();
    if names_hosted || needs_hosted {
        warnings
            .push("`tool_choice` was read as `auto`, since a hosted tool cannot be forced".into());
        return Ok(None);
    }
    match choice.as_str() {
        Some("auto") => Ok(None),
        Some("none" | "required") => Ok(Some(choice.clone())),
        Some(_) => Err(INVALID),
        None if choice.is_null() => Ok(None),
        None => {
            let name = tools.chosen(choice).ok_or(INVALID)?;
            Ok(Some(json!({"type": "function", "function": {"name": name}})))
        }
    }
}

pub fn write_tool_choice(choice: &Value) -> Value {
    let flat = |tool: &Value| json!({"type": "function", "name": tool["function"]["name"]});
    match choice["type"].as_str() {
        Some("function") => flat(choice),
        Some("allowed_tools") => {
            let allowed = &choice["allowed_tools"];
            let tools: Vec<_> = list(&allowed["tools"]).iter().map(flat).collect();
            json!({"type": "allowed_tools", "mode": allowed["mode"], "tools": tools})
        }
        _ => choice.clone(),
    }
}

pub fn write_tool(tool: &ToolDeclaration) -> Value {
    // Unless `strict` is false, OpenAI makes every optional parameter a required one.
    let mut flat = json!({
        "type": "function",
        "name": &*tool.name,
        "parameters": {"type": "object", "properties": {}},
        "strict": false,
    });
    for (name, value) in pick(&tool.function(), &["description", "parameters", "strict"]) {
        flat[name] = value;
    }
    // OpenAI refuses an object's schema that does not list its properties.
    if let Some(schema) = flat["parameters"].as_object_mut() {
        schema.entry("type").or_insert_with(|| "object".into());
        schema.entry("properties").or_insert_with(|| json!({}));
    }
    flat
}

/// Reads `text.format` as a `response_format`.
pub fn read_format(format: &Value) -> Result<Option<Value>, &'static str> {
    match format["type"].as_str() {
        Some("text") => Ok(None),
        Some("json_object") => Ok(Some(json!({"type": "json_object"}))),
        Some("json_schema") if !format["schema"].is_null() => {
            Ok(Some(json!({"type": "json_schema", "json_schema": pick(format, &FORMAT_FIELDS)})))
        }
        _ => Err("must be of type `text`, `json_object`, or `json_schema` with a `schema`"),
    }
}

/// Writes a `response_format` that asks for JSON as `text.format`.
pub fn write_format(format: &Value) -> Value {
    // llama.cpp's clients put the schema directly in the format.
    let holder = [&format["json_schema"], format].into_iter().find(|it| !it["schema"].is_null());
    let Some(holder) = holder else { return json!({"type": "json_object"}) };
    let mut flat = json!({"type": "json_schema", "name": "reply", "strict": false});
    for (name, value) in pick(holder, &FORMAT_FIELDS) {
        flat[name] = value;
    }
    flat
}
