//! Translates neutral messages into Gemini's `contents`.

use std::collections::HashMap;

use ghostswarm_protocol::{Content, DataUrl, FileSource, Message, Part, Role, Thinking};
use ghostswarm_wire::anthropic::input_of;
use serde::Serialize;
use serde_json::{Value, json};

/// The field of a part that holds its signature. A call keeps it under the same name.
pub(super) const SIGNATURE: &str = "thoughtSignature";
/// The field that marks a part as thinking.
pub(super) const THOUGHT: &str = "thought";
/// Gemini refuses a call without a signature. Google documents this value for calls that another
/// model wrote: `skip_thought_signature_validator`, in base64 like any signature.
const NO_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

/// The media types of the files that Gemini fetches from a web address, which must come with one.
const MEDIA_TYPES: [(&str, &str); 12] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("webp", "image/webp"),
    ("gif", "image/gif"),
    ("pdf", "application/pdf"),
    ("txt", "text/plain"),
    ("csv", "text/csv"),
    ("html", "text/html"),
    ("mp3", "audio/mpeg"),
    ("wav", "audio/wav"),
    ("mp4", "video/mp4"),
];

#[derive(Serialize)]
pub(super) struct Turn {
    role: &'static str,
    parts: Vec<Value>,
}

/// Returns the parts of the system instruction and the turns, or why they cannot be sent.
pub(super) fn write(messages: &[Message]) -> Result<(Vec<Value>, Vec<Turn>), String> {
    let (mut system, mut turns, mut names) = (Vec::new(), Vec::new(), HashMap::new());
    let mut push = |role, parts: Vec<Value>| {
        if !parts.is_empty() {
            turns.push(Turn { role, parts });
        }
    };
    for same_role in messages.chunk_by(|a, b| a.role == b.role) {
        let (mut results, mut parts) = (Vec::new(), Vec::new());
        for message in same_role {
            match message.role {
                Role::System => system.extend(content(&message.content)?),
                Role::User => parts.extend(content(&message.content)?),
                Role::Assistant => {
                    let calls = message.tool_calls.iter();
                    names.extend(calls.map(|call| (call.id.as_str(), call.function.name.as_str())));
                    parts.extend(assistant(message));
                }
                Role::Tool => {
                    results.push(result(message, &names));
                    let attached = content(&message.content)?.into_iter();
                    parts.extend(attached.filter(|part| part["text"].is_null()));
                }
            }
        }
        let role = same_role[0].role;
        if role == Role::User && parts.is_empty() {
            // Gemini refuses a turn without content.
            parts.push(json!({"text": " "}));
        }
        // The results of one turn's calls must be a turn of their own. Older models take no files
        // in them, so those follow.
        push("user", results);
        push(if role == Role::Assistant { "model" } else { "user" }, parts);
    }
    if turns.is_empty() {
        turns.push(Turn { role: "user", parts: std::mem::take(&mut system) });
    }
    Ok((system, turns))
}

fn text_part(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| json!({"text": text}))
}

fn content(content: &Content) -> Result<Vec<Value>, String> {
    let Content::Parts(parts) = content else {
        return Ok(text_part(&content.text()).into_iter().collect());
    };
    let part = |part: &Part| match part {
        Part::Text { text } => text_part(text).map(Ok),
        Part::Image { image } => Some(Ok(media(image.url(), "image/jpeg"))),
        Part::File { file } => Some(match &file.source {
            FileSource::Url(url) => Ok(media(url, "application/pdf")),
            FileSource::Id(_) => Err("cannot read a file that is given by its id".to_owned()),
        }),
    };
    parts.iter().filter_map(part).collect()
}

/// `usual_type` is assumed for a web address whose path does not tell the media type.
fn media(url: &str, usual_type: &str) -> Value {
    if let Some(DataUrl { media_type, base64 }) = DataUrl::parse(url) {
        return json!({"inlineData": {"mimeType": media_type, "data": base64}});
    }
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let ending = path.rsplit('.').next().unwrap_or_default();
    let known = MEDIA_TYPES.iter().find(|(it, _)| it.eq_ignore_ascii_case(ending));
    json!({"fileData": {"mimeType": known.map_or(usual_type, |(_, it)| it), "fileUri": url}})
}

/// Returns the parts of a reply, each with the signature that it came with.
fn assistant(message: &Message) -> Vec<Value> {
    let (mut parts, mut text) = (Vec::new(), text_part(&message.content.text()));
    for Thinking { text: thought, signature, extra } in &message.provider_data.thinking {
        // A signature with nothing else belongs to the reply's text.
        let mut part = match extra.is_empty() {
            true => text.take().unwrap_or_else(|| json!({"text": ""})),
            false => Value::Object(extra.clone()),
        };
        if extra.contains_key(THOUGHT) {
            part["text"] = thought.as_str().into();
        }
        if let Some(signature) = signature {
            part[SIGNATURE] = signature.as_str().into();
        }
        parts.push(part);
    }
    parts.extend(text);
    for (index, call) in message.tool_calls.iter().enumerate() {
        let (name, args) = (&call.function.name, input_of(&call.function.arguments));
        let mut part = json!({"functionCall": {"id": call.id, "name": name, "args": args}});
        match call.extra.get(SIGNATURE) {
            Some(signature) => part[SIGNATURE] = signature.clone(),
            // Of calls that are made together, only the first is signed.
            None if index == 0 => part[SIGNATURE] = NO_SIGNATURE.into(),
            None => {}
        }
        parts.push(part);
    }
    parts
}

/// `names` gives the tool of each earlier call, by the call's id.
fn result(message: &Message, names: &HashMap<&str, &str>) -> Value {
    let id = message.tool_call_id.as_deref().unwrap_or_default();
    let name = names.get(id).copied().or(message.name.as_deref()).unwrap_or("tool");
    let field = if message.is_error { "error" } else { "output" };
    let response = json!({field: message.content.text()});
    json!({"functionResponse": {"id": id, "name": name, "response": response}})
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{FunctionCall, Image, ToolCall};

    use super::*;

    #[test]
    fn the_results_of_another_models_calls_share_a_turn_and_their_images_follow() {
        let call = |id: &str| ToolCall {
            id: id.into(),
            function: FunctionCall { name: format!("tool_{id}"), arguments: String::new() },
            ..ToolCall::default()
        };
        let result =
            |id: &str| Message { tool_call_id: Some(id.into()), ..Message::new(Role::Tool, "ok") };
        let image = Part::Image { image: Image::at("https://a.example/b.PNG?size=2") };
        let messages = [
            Message { tool_calls: vec![call("a"), call("b")], ..Message::new(Role::Assistant, "") },
            Message { content: Content::Parts(vec![image]), ..result("a") },
            Message { is_error: true, ..result("b") },
        ];
        let expected = json!([
            {"role": "model", "parts": [
                {"functionCall": {"id": "a", "name": "tool_a", "args": {}}, SIGNATURE: NO_SIGNATURE},
                {"functionCall": {"id": "b", "name": "tool_b", "args": {}}},
            ]},
            {"role": "user", "parts": [
                {"functionResponse": {"id": "a", "name": "tool_a", "response": {"output": ""}}},
                {"functionResponse": {"id": "b", "name": "tool_b", "response": {"error": "ok"}}},
            ]},
            {"role": "user", "parts": [
                {"fileData": {"mimeType": "image/png", "fileUri": "https://a.example/b.PNG?size=2"}},
            ]},
        ]);
        assert_eq!(json!(write(&messages).unwrap().1), expected);
    }
}
