//! A message as clients send it, and its translation to a neutral one.

use ghostswarm_protocol::{
    Content, DataUrl, FilePart, FileSource, Image, Message, Part, Role, ToolCall, excerpt,
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Deserialize, ToSchema)]
pub struct ChatMessage {
    /// `developer` is read as `system`.
    role: Role,
    /// A string, a list of parts, or null beside `tool_calls`.
    content: Option<Value>,
    /// The model's refusal, which is read as the text of a message that has none.
    refusal: Option<String>,
    name: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
    /// Asks the node to cache the prompt up to here. A part may carry it too.
    cache_control: Option<Value>,
}

/// A field of a message that cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub struct InvalidField {
    pub field: &'static str,
    /// The rest of a sentence that begins with the field's name.
    pub why: String,
}

impl TryFrom<ChatMessage> for Message {
    type Error = InvalidField;

    fn try_from(message: ChatMessage) -> Result<Self, InvalidField> {
        let ChatMessage {
            role,
            content,
            refusal,
            name,
            tool_calls,
            tool_call_id,
            mut cache_control,
        } = message;
        let invalid = |field, why: &str| InvalidField { field, why: why.to_owned() };
        let mut tool_calls = tool_calls.unwrap_or_default();
        for call in &mut tool_calls {
            cache_control = call.extra.shift_remove("cache_control").or(cache_control);
            // Clients send back the `index` of the stream, which strict servers refuse.
            call.extra.retain(|name, value| name != "index" && !value.is_null());
        }
        let refusal = refusal.filter(|refusal| !refusal.is_empty()).map(Value::String);
        let content = content.filter(|content| refusal.is_none() || *content != "").or(refusal);
        let content = match content {
            None if !tool_calls.is_empty() => Content::None,
            None if matches!(role, Role::Assistant | Role::Tool) => Content::Text(String::new()),
            Some(Value::String(text)) => Content::Text(text),
            Some(Value::Array(parts)) => {
                let marks = parts.iter().rev().find_map(|part| part.get("cache_control"));
                cache_control = marks.cloned().or(cache_control);
                let parts = parts.into_iter().map(part).collect::<Result<_, _>>();
                Content::of_parts(parts.map_err(|why| invalid("content", &why))?)
            }
            _ => return Err(invalid("content", "must be a string or a list of parts")),
        };
        if role == Role::Tool && tool_call_id.is_none() {
            return Err(invalid("tool_call_id", "is required in a tool's result"));
        }
        if role == Role::System && matches!(content, Content::Parts(_)) {
            return Err(invalid("content", "may not hold an image or a file in a system message"));
        }
        let cache_control = cache_control.filter(Value::is_object);
        Ok(Self { content, name, tool_calls, tool_call_id, cache_control, ..Self::new(role, "") })
    }
}

fn part(mut part: Value) -> Result<Part, String> {
    let kind = part["type"].as_str().unwrap_or_default().to_owned();
    // Each part has its content in a field with the name of its type.
    match (kind.as_str(), part.get_mut(&kind).map(Value::take).unwrap_or_default()) {
        ("text" | "refusal", Value::String(text)) => Ok(Part::Text { text }),
        ("image_url", image @ (Value::Object(_) | Value::String(_))) => {
            Ok(Part::Image { image: Image(image) })
        }
        ("file", file @ Value::Object(_)) => Ok(Part::File { file: file_part(&file)? }),
        ("input_audio", audio) if audio["data"].is_string() => {
            let format = audio["format"].as_str().unwrap_or("wav");
            let base64 = audio["data"].as_str().unwrap_or_default();
            let url = DataUrl { media_type: &format!("audio/{format}"), base64 }.to_string();
            let name = Some(format!("audio.{format}"));
            Ok(Part::File { file: FilePart::new(name, FileSource::Url(url)) })
        }
        ("text" | "refusal" | "image_url" | "file" | "input_audio", _) => {
            Err(format!("has a part without its `{kind}`"))
        }
        _ => Err(format!(
            "has a part of type `{}`; only `text`, `image_url`, `file` and `input_audio` are supported",
            excerpt(&kind, 40)
        )),
    }
}

fn file_part(file: &Value) -> Result<FilePart, String> {
    let text = |name: &str| file[name].as_str().filter(|text| !text.is_empty());
    let name = text("filename");
    let source = match (text("file_data").or(text("file_url")), text("file_id")) {
        (Some(url), _) if ["data:", "http:", "https:"].iter().any(|it| url.starts_with(it)) => {
            FileSource::Url(url.to_owned())
        }
        (Some(base64), _) => {
            let is_pdf = name.is_some_and(|name| name.to_lowercase().ends_with(".pdf"));
            let media_type = if is_pdf { "application/pdf" } else { "application/octet-stream" };
            FileSource::Url(DataUrl { media_type, base64 }.to_string())
        }
        (None, Some(id)) => FileSource::Id(id.to_owned()),
        (None, None) => return Err("has a file with neither `file_data` nor `file_id`".into()),
    };
    Ok(FilePart::new(name.map(Into::into), source))
}
