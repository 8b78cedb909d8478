//! Builds a reply from Anthropic's events, or from a whole message.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use ghostswarm_protocol::{
    Delta, FunctionCall, ToolCall,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd},
};
use ghostswarm_wire::anthropic::{
    BlockDelta, Body, Event, MessagesReply, MessagesUsage, Position, Stop,
};

use crate::api::{DecodeError, Decoder};

/// This bounds the memory of a reply whose blocks are empty, and so count against no other limit.
const MAX_BLOCKS: usize = 10_000;

#[derive(Default)]
pub(super) struct MessageDecoder {
    blocks: BTreeMap<usize, PartialBlock>,
    position: Position,
    stop: Stop,
    usage: MessagesUsage,
    is_finished: bool,
}

struct PartialBlock {
    body: Body,
    position: Position,
    /// The pieces of a tool's input that have arrived.
    input: String,
}

fn bad_reply(why: &str) -> DecodeError {
    ModelError::new(ModelErrorKind::BadReply, why).into()
}

impl MessageDecoder {
    fn message(
        &mut self,
        message: MessagesReply,
        out: &mut VecDeque<ReplyChunk>,
    ) -> Result<(), DecodeError> {
        (self.stop, self.usage) = (message.stop, message.usage.unwrap_or_default());
        let mut blocks = message.content.into_iter().enumerate();
        blocks.try_for_each(|(index, block)| self.start(index, block.body, out))
    }

    fn start(
        &mut self,
        index: usize,
        mut body: Body,
        out: &mut VecDeque<ReplyChunk>,
    ) -> Result<(), DecodeError> {
        if self.blocks.len() >= MAX_BLOCKS {
            return Err(bad_reply("sent a reply with too many blocks"));
        }
        let position = self.position;
        let opening = match &mut body {
            Body::Text { text } => BlockDelta::Text { text: mem::take(text) },
            Body::Thinking { thinking, .. } => {
                BlockDelta::Thinking { thinking: mem::take(thinking) }
            }
            Body::ToolUse { name, input, .. } => {
                self.position.calls += 1;
                out.push_back(ReplyChunk::ToolBytes(name.len() + input.to_string().len()));
                BlockDelta::Other
            }
            _ => BlockDelta::Other,
        };
        self.blocks.insert(index, PartialBlock { body, position, input: String::new() });
        self.delta(index, opening, out);
        Ok(())
    }

    fn delta(&mut self, index: usize, delta: BlockDelta, out: &mut VecDeque<ReplyChunk>) {
        match (delta, self.blocks.get_mut(&index)) {
            (BlockDelta::Text { text }, _) if !text.is_empty() => {
                self.position.text_bytes += text.len();
                out.push_back(ReplyChunk::Delta(Delta::Text(text)));
            }
            (BlockDelta::Thinking { thinking: more }, block) if !more.is_empty() => {
                if let Some(PartialBlock { body: Body::Thinking { thinking, .. }, .. }) = block {
                    thinking.push_str(&more);
                }
                out.push_back(ReplyChunk::Delta(Delta::Thinking(more)));
            }
            (
                BlockDelta::Signature { signature: more },
                Some(PartialBlock { body: Body::Thinking { signature, .. }, .. }),
            ) => signature.get_or_insert_default().push_str(&more),
            (BlockDelta::InputJson { partial_json }, Some(block)) if !partial_json.is_empty() => {
                block.input += &partial_json;
                out.push_back(ReplyChunk::ToolBytes(partial_json.len()));
            }
            _ => {}
        }
    }
}

impl Decoder for MessageDecoder {
    fn event(&mut self, data: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        match serde_json::from_slice(data)? {
            Event::Message(message) => {
                self.is_finished = true;
                self.message(message, out)?;
            }
            Event::MessageStart { message } => self.message(message, out)?,
            Event::ContentBlockStart { index, content_block } => {
                self.start(index, content_block.body, out)?;
            }
            Event::ContentBlockDelta { index, delta } => self.delta(index, delta, out),
            Event::MessageDelta { delta, usage, .. } => {
                self.usage = self.usage.updated(usage.unwrap_or_default());
                if delta.stop_reason.is_some() {
                    (self.stop, self.is_finished) = (delta, true);
                }
            }
            Event::MessageStop => self.is_finished = true,
            Event::Error { .. } => return Err(DecodeError::NotAReply),
            Event::ContentBlockStop { .. } | Event::Ping => {}
        }
        Ok(())
    }

    /// Some gateways leave the `type` out of a whole message.
    fn whole(&mut self, body: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        let message: MessagesReply = serde_json::from_slice(body)?;
        if message.content.is_empty() && message.stop.stop_reason.is_none() {
            return Err(DecodeError::NotAReply);
        }
        self.is_finished = true;
        self.message(message, out)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn end(&mut self, saw_done: bool) -> Result<ReplyEnd, DecodeError> {
        if !self.is_finished && !saw_done {
            return Err(bad_reply("ended its reply before it was complete"));
        }
        let mut end = ReplyEnd::default();
        for PartialBlock { mut body, position, input } in mem::take(&mut self.blocks).into_values()
        {
            if let Body::ToolUse { id, name, input: whole } = body {
                let arguments = match whole {
                    _ if !input.is_empty() => input,
                    serde_json::Value::Null => "{}".into(),
                    whole => whole.to_string(),
                };
                let function = FunctionCall { name, arguments };
                end.tool_calls.push(ToolCall { id, function, ..ToolCall::default() });
                continue;
            }
            if let (Body::Other(fields), Ok(input)) = (&mut body, serde_json::from_str(&input)) {
                fields.insert("input".into(), input);
            }
            end.provider_data.thinking.extend(body.into_thinking(position));
        }
        if self.stop.stop_reason.as_deref() == Some("refusal") {
            // A refusal can cut a call off in the middle.
            end.tool_calls.clear();
        }
        if end.tool_calls.is_empty() {
            end.provider_data.thinking.clear();
        }
        Ok(ReplyEnd {
            finish: self.stop.finish(!end.tool_calls.is_empty()),
            refusal: self.stop.refusal(),
            stop_sequence: self.stop.stop_sequence.take(),
            usage: self.usage.counts(),
            ..end
        })
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Finish;
    use serde_json::{Value, json};

    use super::*;

    fn decode(events: &[Value]) -> Result<ReplyEnd, DecodeError> {
        let (mut decoder, mut out) = (MessageDecoder::default(), VecDeque::new());
        events.iter().try_for_each(|it| decoder.event(it.to_string().as_bytes(), &mut out))?;
        decoder.end(false)
    }

    #[test]
    fn a_stream_gives_whole_signed_thinking_calls_and_usage_and_fails_if_it_is_cut() {
        let start = |index: u8, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
        let delta = |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
        let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
        let events = [
            json!({"type": "message_start", "message": {"type": "message", "content": [], "usage": usage}}),
            start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
            delta(0, json!({"type": "thinking_delta", "thinking": "Hm"})),
            json!({"type": "an_event_of_the_future"}),
            delta(0, json!({"type": "signature_delta", "signature": "c2"})),
            delta(0, json!({"type": "signature_delta", "signature": "ln"})),
            start(1, json!({"type": "tool_use", "id": "a", "name": "add", "input": {}})),
            delta(1, json!({"type": "input_json_delta", "partial_json": "{\"x\":"})),
            delta(1, json!({"type": "input_json_delta", "partial_json": "1}"})),
            start(2, json!({"type": "tool_use", "id": "b", "name": "now", "input": {}})),
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30}}),
        ];
        let end = decode(&events).unwrap();
        let arguments: Vec<_> = end.tool_calls.iter().map(|it| &it.function.arguments).collect();
        assert_eq!(arguments, ["{\"x\":1}", "{}"]);
        assert_eq!(end.finish, Finish::ToolCalls);
        let thinking = &end.provider_data.thinking[0];
        assert_eq!((&*thinking.text, thinking.signature.as_deref()), ("Hm", Some("c2ln")));
        let usage = end.usage.unwrap();
        assert_eq!(
            [usage.prompt, usage.cached, usage.cache_write, usage.completion],
            [125, 100, 20, 30]
        );

        assert!(matches!(decode(&events[..9]), Err(DecodeError::Failed(_))));
        let error = json!({"type": "error", "error": {"type": "overloaded_error"}});
        assert!(matches!(decode(&[error]), Err(DecodeError::NotAReply)));
    }
}
