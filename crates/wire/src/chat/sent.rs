//! Neutral messages in the form in which they are sent to a server.

use std::borrow::Cow;

use ghostswarm_protocol::{
    Content, DataUrl, Extra, FilePart, FileSource, FunctionCall, Message, Part, Role, ToolKind,
};
use serde::Serialize;
use serde_json::{Value, json};

/// The fields that providers add to a message and need back. Others are refused by the very servers
/// that send them, as Groq's `channel` is.
const MESSAGE_FIELDS: [&str; 8] = [
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "reasoning_text",
    "reasoning_opaque",
    "thinking_blocks",
    "encrypted_content",
    "extra_content",
];
/// The same for a tool call. Gemini's signatures come in these, depending on the gateway.
const CALL_FIELDS: [&str; 3] = ["extra_content", "thought_signature", "provider_specific_fields"];

#[derive(Serialize)]
pub struct SentMessage<'a> {
    pub role: Role,
    content: SentContent<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<SentCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    /// What the provider had added to the message.
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Serialize)]
#[serde(untagged)]
enum SentContent<'a> {
    None,
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
pub struct SentCall<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    kind: ToolKind,
    function: &'a FunctionCall,
    #[serde(flatten)]
    pub extra: Extra,
}

/// Translates a conversation, with the client's cache marks if `with_marks`. The API allows only
/// text in a tool's result, so images and files follow the results in a user message.
pub fn messages_to_send(messages: &[Message], with_marks: bool) -> Vec<SentMessage<'_>> {
    let (mut sent, mut attached) = (Vec::with_capacity(messages.len()), Vec::new());
    for (at, message) in messages.iter().enumerate() {
        let content = match &message.content {
            Content::None => SentContent::None,
            Content::Text(text) => SentContent::Text(text.into()),
            Content::Parts(parts) if message.role == Role::Tool => {
                attached
                    .extend(parts.iter().filter(|it| !matches!(it, Part::Text { .. })).map(part));
                let text = format!("{}\n[The attachments follow.]", message.content.text());
                SentContent::Text(text.trim_start().to_owned().into())
            }
            Content::Parts(parts) => SentContent::Parts(parts.iter().map(part).collect()),
        };
        let mut next = SentMessage::of(message, content);
        if let Some(mark) = message.cache_control.as_ref().filter(|_| with_marks) {
            next.mark_for_cache(mark.clone());
        }
        sent.push(next);
        if !attached.is_empty() && messages.get(at + 1).is_none_or(|it| it.role != Role::Tool) {
            attached.insert(0, text_part("[The attachments of the tool results above.]"));
            sent.push(SentMessage::new(
                Role::User,
                SentContent::Parts(std::mem::take(&mut attached)),
            ));
        }
    }
    sent
}

impl<'a> SentMessage<'a> {
    fn new(role: Role, content: SentContent<'a>) -> Self {
        Self {
            role,
            content,
            name: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            extra: Extra::new(),
        }
    }

    fn of(message: &'a Message, content: SentContent<'a>) -> Self {
        let calls = message.tool_calls.iter().map(|call| SentCall {
            id: &call.id,
            kind: call.kind,
            function: &call.function,
            extra: only(&call.extra, &CALL_FIELDS),
        });
        Self {
            name: message.name.as_deref(),
            tool_calls: calls.collect(),
            tool_call_id: message.tool_call_id.as_deref(),
            extra: only(&message.provider_data.extra, &MESSAGE_FIELDS),
            ..Self::new(message.role, content)
        }
    }

    /// Sets `cache_control` on the message's last part. A message with no content cannot be marked.
    pub fn mark_for_cache(&mut self, mark: Value) {
        if let SentContent::Text(text) = &self.content
            && !text.is_empty()
        {
            self.content = SentContent::Parts(vec![text_part(text)]);
        }
        if let SentContent::Parts(parts) = &mut self.content
            && let Some(last) = parts.last_mut()
        {
            last["cache_control"] = mark;
        }
    }

    /// Whether a server's fields on a message or a call, by this name, are worth keeping.
    pub fn sends_back(field: &str) -> bool {
        MESSAGE_FIELDS.contains(&field) || CALL_FIELDS.contains(&field)
    }
}

fn only(fields: &Extra, names: &[&str]) -> Extra {
    let kept = fields.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text } => text_part(text),
        Part::Image { image } if image.0.is_object() => {
            json!({"type": "image_url", "image_url": image})
        }
        Part::Image { image } => json!({"type": "image_url", "image_url": {"url": image.url()}}),
        Part::File { file: FilePart { source: FileSource::Id(id), .. } } => {
            json!({"type": "file", "file": {"file_id": id}})
        }
        Part::File { file: FilePart { name, source: FileSource::Url(url), .. } } => {
            let audio = DataUrl::parse(url)
                .and_then(|it| Some((it.media_type.strip_prefix("audio/")?, it.base64)));
            match audio {
                Some((format, data)) => {
                    let format = if format == "mpeg" { "mp3" } else { format };
                    json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
                }
                None => {
                    let name = name.as_deref().unwrap_or("file");
                    json!({"type": "file", "file": {"filename": name, "file_data": url}})
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::ChatMessage;

    fn resent(messages: &Value) -> Value {
        let received: Vec<ChatMessage> = serde_json::from_value(messages.clone()).unwrap();
        let neutral: Vec<Message> = received.into_iter().map(|it| it.try_into().unwrap()).collect();
        json!(messages_to_send(&neutral, true))
    }

    #[test]
    fn files_audio_and_cache_marks_arrive_as_they_were_sent() {
        let messages = json!([
            {"role": "system", "content": [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}]},
            {"role": "user", "content": [
                {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}},
                {"type": "input_audio", "input_audio": {"data": "AA==", "format": "mp3"}},
            ]},
        ]);
        assert_eq!(resent(&messages), messages);
    }

    #[test]
    fn an_image_in_a_result_follows_all_the_results() {
        let image = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
        let sent = resent(&json!([
            {"role": "tool", "tool_call_id": "a", "content": [image]},
            {"role": "tool", "tool_call_id": "b", "content": "ok"},
        ]));
        assert!(sent[0]["content"].is_string() && sent[1]["tool_call_id"] == "b");
        assert!(sent[2]["role"] == "user" && sent[2]["content"][1] == image);
    }
}
