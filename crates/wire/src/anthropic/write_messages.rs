//! Translates neutral messages into those of a request to Anthropic.

use std::collections::{HashMap, HashSet, VecDeque};

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_protocol::{Content, DataUrl, FilePart, FileSource, Message, Part, Role};

use super::{
    block::{Block, Body, Source, input_of},
    request::{Turn, TurnRole},
};

/// Stands in for a user's message without content, which Anthropic refuses.
const EMPTY: &str = "(empty)";

/// Returns the system blocks and the turns of a request, or why the conversation cannot be sent.
/// The messages must hold no other provider's data. Only newer models take a system message among
/// the turns, so without `system_in_place` all go to the system blocks.
pub fn write_messages(
    messages: &[Message],
    system_in_place: bool,
) -> Result<(Vec<Block>, Vec<Turn>), String> {
    let (mut system, mut turns, mut ids) = (Vec::new(), Vec::<Turn>::new(), CallIds::default());
    for message in messages {
        let mut blocks = match message.role {
            Role::Assistant => assistant(message, &mut ids),
            Role::System | Role::User => marked_content(message)?,
            Role::Tool => vec![Block::from(Body::ToolResult {
                tool_use_id: ids.of_result(message.tool_call_id.as_deref().unwrap_or_default()),
                content: content(&message.content)?,
                is_error: Some(message.is_error),
            })],
        };
        if message.role == Role::User && blocks.is_empty() {
            blocks.push(Block::text(EMPTY));
        }
        if blocks.iter().all(|block| block.cache_control.is_none())
            && let Some(last) = blocks.iter_mut().rfind(|block| !block.body.is_thinking())
        {
            last.cache_control.clone_from(&message.cache_control);
        }
        let role = match message.role {
            Role::System if system_in_place && !turns.is_empty() => TurnRole::System,
            Role::System => {
                system.append(&mut blocks);
                continue;
            }
            Role::Assistant => TurnRole::Assistant,
            Role::User | Role::Tool => TurnRole::User,
        };
        match turns.last_mut() {
            _ if blocks.is_empty() => {}
            Some(last) if last.role == role => last.content.append(&mut blocks),
            _ => turns.push(Turn { role, content: blocks }),
        }
    }
    for turn in turns.iter_mut().filter(|turn| turn.role == TurnRole::User) {
        // Results must come first in their turn. The sort is stable.
        turn.content.sort_by_key(|block| !matches!(block.body, Body::ToolResult { .. }));
    }
    match turns.last_mut() {
        None => turns.push(Turn { role: TurnRole::User, content: std::mem::take(&mut system) }),
        // The start of a reply that the model is to continue may not end in white space.
        Some(Turn { role: TurnRole::Assistant, content }) => {
            if let Some(Block { body: Body::Text { text }, .. }) = content.last_mut() {
                text.truncate(text.trim_end().len());
            }
        }
        Some(_) => {}
    }
    Ok((system, turns))
}

/// Anthropic refuses a text block that is blank.
fn text_block(text: &str) -> Option<Block> {
    (!text.trim().is_empty()).then(|| Block::text(text))
}

fn content(content: &Content) -> Result<Vec<Block>, String> {
    match content {
        Content::Parts(parts) => blocks_of(parts),
        text => Ok(text_block(&text.text()).into_iter().collect()),
    }
}

/// Returns a message's blocks, with its cache mark if that stands before the end.
fn marked_content(message: &Message) -> Result<Vec<Block>, String> {
    let (mut covered, rest) = match (&message.content, message.cache_end) {
        (Content::Parts(parts), Some(end)) if end < parts.len() => {
            (blocks_of(&parts[..end])?, blocks_of(&parts[end..])?)
        }
        // The line break is gone if text was put before the mark since the request was read.
        (Content::Text(text), Some(end)) if text.as_bytes().get(end) == Some(&b'\n') => (
            text_block(&text[..end]).into_iter().collect(),
            text_block(&text[end + 1..]).into_iter().collect(),
        ),
        (whole, _) => return content(whole),
    };
    if let Some(last) = covered.last_mut() {
        last.cache_control.clone_from(&message.cache_control);
    }
    covered.extend(rest);
    Ok(covered)
}

fn blocks_of(parts: &[Part]) -> Result<Vec<Block>, String> {
    let block = |part: &Part| match part {
        Part::Text { text } => text_block(text).map(Ok),
        Part::Image { image } => Some(Ok(Body::Image { source: source(image.url()) }.into())),
        Part::File { file } => Some(file_block(file).map(Block::from)),
    };
    parts.iter().filter_map(block).collect()
}

fn source(url: &str) -> Source {
    match DataUrl::parse(url) {
        Some(DataUrl { media_type, base64 }) => Source::Base64 {
            media_type: media_type.replace("image/jpg", "image/jpeg"),
            data: base64.into(),
        },
        None => Source::Url { url: url.into() },
    }
}

fn file_block(file: &FilePart) -> Result<Body, String> {
    let FileSource::Url(url) = &file.source else {
        return Err("cannot read a file that is given by its id".into());
    };
    let source = match source(url) {
        Source::Base64 { media_type, data } if media_type.starts_with("image/") => {
            return Ok(Body::Image { source: Source::Base64 { media_type, data } });
        }
        Source::Base64 { media_type, data } if media_type != "application/pdf" => {
            let text = BASE64_STANDARD.decode(data).ok().and_then(|it| String::from_utf8(it).ok());
            let data = text.ok_or("reads only files that are PDF, images or UTF-8 text")?;
            Source::Text { media_type: "text/plain".into(), data }
        }
        source => source,
    };
    Ok(Body::Document { source, title: file.name.clone(), context: None, citations: None })
}

/// Returns an assistant's blocks, with its thinking where the model wrote it.
fn assistant(message: &Message, ids: &mut CallIds) -> Vec<Block> {
    let whole_text = message.content.text();
    let (mut blocks, mut text, mut calls_written) = (Vec::new(), &*whole_text, 0);
    let mut calls = message.tool_calls.iter().map(|call| {
        let (name, input) = (call.function.name.clone(), input_of(&call.function.arguments));
        Block::from(Body::ToolUse { id: ids.of_call(&call.id), name, input })
    });
    for (body, position) in message.provider_data.thinking.iter().map(Body::of_thinking) {
        let bytes = position.text_bytes.saturating_sub(whole_text.len() - text.len());
        let (before, after) = text.split_at_checked(bytes).unwrap_or((text, ""));
        blocks.extend(text_block(before));
        blocks.extend(calls.by_ref().take(position.calls.saturating_sub(calls_written)));
        blocks.push(body.into());
        (text, calls_written) = (after, position.calls);
    }
    blocks.extend(text_block(text));
    blocks.extend(calls);
    // A message may not end with thinking.
    while blocks.last().is_some_and(|block| block.body.is_thinking()) {
        blocks.pop();
    }
    blocks
}

/// Gives each call an id that Anthropic accepts: unique, and made of letters, digits, `_` and `-`.
/// Other servers use other signs, and some use the same id in every reply.
#[derive(Default)]
struct CallIds {
    used: HashSet<String>,
    /// The ids that were given to calls without a result so far, by their original id.
    awaited: HashMap<String, VecDeque<String>>,
}

impl CallIds {
    fn of_call(&mut self, original: &str) -> String {
        let mut id = Self::cleaned(original);
        while id.is_empty() || self.used.contains(&id) {
            id = format!("{id}_{}", self.used.len());
        }
        self.used.insert(id.clone());
        self.awaited.entry(original.into()).or_default().push_back(id.clone());
        id
    }

    fn of_result(&mut self, original: &str) -> String {
        let given = self.awaited.get_mut(original).and_then(VecDeque::pop_front);
        given.unwrap_or_else(|| Self::cleaned(original))
    }

    fn cleaned(id: &str) -> String {
        id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::request::MessagesRequest, *};

    fn sent_on(request: &Value) -> Value {
        let request: MessagesRequest = serde_json::from_value(request.clone()).unwrap();
        let messages = request.translate().unwrap().prompt.messages;
        let (system, turns) = write_messages(&messages, true).unwrap();
        json!({"system": system, "messages": turns})
    }

    #[test]
    fn a_conversation_reaches_anthropic_as_the_client_wrote_it() {
        let mark = json!({"type": "ephemeral"});
        let request = json!({
            "system": [
                {"type": "text", "text": "Fixed.", "cache_control": mark},
                {"type": "text", "text": "Changing."},
            ],
            "messages": [
                {"role": "user", "content": [
                    {"type": "document", "cache_control": mark,
                     "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}},
                    {"type": "text", "text": "What is it?"},
                ]},
                {"role": "system", "content": [{"type": "text", "text": "Answer in French."}]},
                {"role": "assistant", "content": [
                    {"type": "redacted_thinking", "data": "secret"},
                    {"type": "text", "text": "Let me look."},
                    {"type": "tool_use", "id": "a", "name": "look", "input": {}},
                    {"type": "thinking", "thinking": "And again.", "signature": "c2ln"},
                    {"type": "tool_use", "id": "b", "name": "look", "input": {"page": 2}},
                ]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "a", "is_error": true},
                    {"type": "tool_result", "tool_use_id": "b", "is_error": false, "cache_control": mark,
                     "content": [{"type": "image", "source": {"type": "url", "url": "https://a.example/b.png"}}]},
                ]},
            ],
        });
        assert_eq!(sent_on(&request), request);
    }

    #[test]
    fn the_call_ids_of_other_servers_are_made_valid_and_unique() {
        let mut ids = CallIds::default();
        let calls = ["functions.read:0", "functions.read:0", ""].map(|id| ids.of_call(id));
        assert_eq!(calls, ["functions_read_0", "functions_read_0_1", "_2"]);
        assert_eq!(["functions.read:0", "functions.read:0", ""].map(|id| ids.of_result(id)), calls);
    }
}
