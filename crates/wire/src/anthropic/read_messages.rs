//! Translates the messages of a client's request into neutral ones.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_protocol::{
    Api, Content, DataUrl, FilePart, FileSource, FunctionCall, Image, Message, Origin, Part, Role,
    RunError, ToolCall, excerpt,
};
use serde_json::Value;

use super::{
    block::{Block, Body, Position, Source, type_of},
    request::{Turn, TurnRole},
};

/// The signature of the thinking blocks that ghostswarm sends to its clients. The server keeps what
/// the model's provider needs to get back, so it ignores such a block when a client returns it.
pub const OWN_SIGNATURE: &str = "Z2hvc3Rzd2FybQ==";

/// Claude Code opens its system prompt with this line for Anthropic's servers. It is not meant for
/// the model, and it varies, so that no cache would match the prompt after it.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

const MAX_WARNINGS: usize = 20;

/// What was left out of a request, without repeats.
#[derive(Debug, Default)]
pub(super) struct Warnings(BTreeSet<String>);

impl Warnings {
    pub fn add(&mut self, warning: String) {
        if self.0.len() < MAX_WARNINGS {
            self.0.insert(warning);
        }
    }

    pub fn into_vec(self) -> Vec<String> {
        self.0.into_iter().collect()
    }

    fn left_out_block(&mut self, kind: &str) {
        let kind = excerpt(kind, 60);
        self.add(format!("blocks of type `{kind}` were left out, since only Anthropic reads them"));
    }
}

/// The parts of a message that is being read, with the last cache mark among them.
#[derive(Default)]
struct Draft {
    parts: Vec<Part>,
    /// The mark, and the number of parts that it covers.
    mark: Option<(Value, usize)>,
}

impl Draft {
    fn add(&mut self, block: Block, warnings: &mut Warnings) -> Result<(), String> {
        match block.body {
            Body::Text { text } => self.parts.push(Part::Text { text }),
            Body::Image { source } => self.parts.push(match file_source(source)? {
                FileSource::Url(url) => Part::Image { image: Image::at(url) },
                source => Part::File { file: FilePart::new(None, source) },
            }),
            Body::Document { source, title, context, citations } => {
                if citations.is_some_and(|citations| citations["enabled"] == true) {
                    warnings.add("`citations` was left out, so the reply has none".into());
                }
                self.parts.extend(context.map(|text| Part::Text { text }));
                if let Source::Content { content } = source {
                    self.parts.extend(title.map(|text| Part::Text { text }));
                    content.into_iter().try_for_each(|block| self.add(block, warnings))?;
                } else {
                    let file = FilePart::new(title, file_source(source)?);
                    self.parts.push(Part::File { file });
                }
            }
            Body::Other(fields) => match type_of(&fields) {
                // Any model can read these as the JSON that they are.
                "search_result" | "tool_reference" => {
                    self.parts.push(Part::Text { text: Value::Object(fields).to_string() });
                }
                "container_upload" => {
                    return Err("has a `container_upload`, which needs a container at Anthropic; send the file as a `document`".into());
                }
                kind => return Err(format!("has a block of unknown type `{}`", excerpt(kind, 60))),
            },
            Body::ToolUse { .. } | Body::Thinking { .. } => {
                return Err("has a block that only an assistant's message may have".into());
            }
            Body::ToolResult { .. } => {
                return Err("has a `tool_result` outside a user's message".into());
            }
        }
        if let Some(mark) = block.cache_control {
            self.mark = Some((mark, self.parts.len()));
        }
        Ok(())
    }

    fn into_message(self, role: Role) -> Message {
        let (cache_control, covered) = self.mark.unzip();
        let covered = covered.filter(|covered| *covered < self.parts.len());
        // Texts are joined with one line break each.
        let covered_bytes = covered.map(|covered| {
            let lengths = self.parts[..covered].iter().map(|part| match part {
                Part::Text { text } => text.len() + 1,
                Part::Image { .. } | Part::File { .. } => 0,
            });
            lengths.sum::<usize>().saturating_sub(1)
        });
        let content = Content::of_parts(self.parts);
        let cache_end = if matches!(content, Content::Parts(_)) { covered } else { covered_bytes };
        Message { content, cache_control, cache_end, ..Message::new(role, "") }
    }
}

fn file_source(source: Source) -> Result<FileSource, String> {
    let inline = |media_type: &str, base64: &str| DataUrl { media_type, base64 }.to_string();
    Ok(FileSource::Url(match source {
        Source::Base64 { media_type, data } => inline(&media_type, &data),
        Source::Text { data, .. } => inline("text/plain", &BASE64_STANDARD.encode(data)),
        Source::Url { url } => url,
        Source::File { file_id } => return Ok(FileSource::Id(file_id)),
        Source::Content { .. } => return Err("has an image whose source is `content`".into()),
    }))
}

/// Returns the conversation, with `system` as its first message.
pub(super) fn read(
    system: Vec<Block>,
    turns: Vec<Turn>,
    warnings: &mut Warnings,
) -> Result<Vec<Message>, RunError> {
    let invalid = |param: &str, why: String| RunError::invalid(param, format!("`{param}` {why}"));
    let (mut messages, mut user) = (Vec::new(), Draft::default());
    add_system(&mut messages, system, warnings).map_err(|why| invalid("system", why))?;
    for (index, Turn { role, content }) in turns.into_iter().enumerate() {
        let added = match role {
            TurnRole::System => {
                end_user_turn(&mut messages, &mut user);
                add_system(&mut messages, content, warnings)
            }
            TurnRole::User => add_user(&mut messages, &mut user, content, warnings),
            TurnRole::Assistant => {
                end_user_turn(&mut messages, &mut user);
                assistant(content, warnings).map(|message| messages.push(message))
            }
        };
        added.map_err(|why| invalid(&format!("messages[{index}].content"), why))?;
    }
    end_user_turn(&mut messages, &mut user);
    if messages.iter().all(|message| message.role == Role::System) {
        return Err(invalid("messages", "must hold at least one message with content".into()));
    }
    Ok(messages)
}

fn add_system(
    messages: &mut Vec<Message>,
    blocks: Vec<Block>,
    warnings: &mut Warnings,
) -> Result<(), String> {
    let mut draft = Draft::default();
    for block in blocks {
        match &block.body {
            Body::Text { text } if text.starts_with(ATTRIBUTION) && !text.contains('\n') => {
                warnings.add(format!("the line `{ATTRIBUTION}` of the system prompt was left out"));
            }
            Body::Text { .. } => draft.add(block, warnings)?,
            Body::Other(fields) => warnings.left_out_block(type_of(fields)),
            _ => return Err("may hold only text".into()),
        }
    }
    let message = draft.into_message(Role::System);
    messages.extend(Some(message).filter(|message| !message.content.text().is_empty()));
    Ok(())
}

/// Adds a message for each tool result, and the other blocks to `user`. User messages that follow
/// each other are one turn in this API, and many chat templates refuse them apart.
fn add_user(
    messages: &mut Vec<Message>,
    user: &mut Draft,
    blocks: Vec<Block>,
    warnings: &mut Warnings,
) -> Result<(), String> {
    for block in blocks {
        let Body::ToolResult { tool_use_id, content, is_error } = block.body else {
            user.add(block, warnings)?;
            continue;
        };
        let mut result = Draft::default();
        content.into_iter().try_for_each(|block| result.add(block, warnings))?;
        let inner_mark = result.mark.take().map(|(mark, _)| mark);
        messages.push(Message {
            tool_call_id: Some(tool_use_id),
            is_error: is_error.unwrap_or_default(),
            cache_control: block.cache_control.or(inner_mark),
            ..result.into_message(Role::Tool)
        });
    }
    Ok(())
}

fn end_user_turn(messages: &mut Vec<Message>, user: &mut Draft) {
    if !user.parts.is_empty() {
        messages.push(std::mem::take(user).into_message(Role::User));
    }
}

fn assistant(blocks: Vec<Block>, warnings: &mut Warnings) -> Result<Message, String> {
    let (mut message, mut said) = (Message::new(Role::Assistant, ""), String::new());
    for Block { body, cache_control } in blocks {
        message.cache_control = cache_control.or(message.cache_control.take());
        match body {
            // A reply is split into blocks in mid-sentence, so nothing goes between them.
            Body::Text { text } => said += &text,
            Body::ToolUse { id, name, input } => {
                let arguments = if input.is_null() { "{}".into() } else { input.to_string() };
                let function = FunctionCall { name, arguments };
                message.tool_calls.push(ToolCall { id, function, ..ToolCall::default() });
            }
            Body::Thinking { signature, .. }
                if matches!(signature.as_deref(), None | Some("" | OWN_SIGNATURE)) => {}
            body if body.is_thinking() => {
                let position = Position { text_bytes: said.len(), calls: message.tool_calls.len() };
                message.provider_data.origin = Origin { api: Api::Anthropic, model: None };
                message.provider_data.thinking.extend(body.into_thinking(position));
            }
            Body::Other(fields) => match (type_of(&fields), fields.get("content")) {
                ("compaction", Some(Value::String(summary))) => said += &format!("{summary}\n\n"),
                (kind, _) => warnings.left_out_block(kind),
            },
            _ => return Err("has a block that only a user's message may have".into()),
        }
    }
    let only_calls = said.is_empty() && !message.tool_calls.is_empty();
    message.content = if only_calls { Content::None } else { Content::Text(said) };
    Ok(message)
}
