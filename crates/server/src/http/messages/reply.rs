//! Encodes a turn's answer in Anthropic's format, either whole or as the events of a stream.

use std::{io::Write, mem, ops::ControlFlow};

use ghostswarm_protocol::{ChatOutput, Delta, Finish, RunId, ToolCall, Usage};
use ghostswarm_wire::anthropic::{
    Block, BlockDelta, Body, Event, MessagesReply, OWN_SIGNATURE, Stop, ThinkingConfig, input_of,
};
use serde_json::json;

use crate::http::{
    event_stream,
    turn::{Answer, TurnEvent},
};

/// How much of the model's thinking the client wants. One that did not ask for thinking often takes
/// the first block for the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThinkingDisplay {
    NoBlock,
    EmptyBlock,
    Text,
}

impl ThinkingDisplay {
    pub fn of(thinking: Option<&ThinkingConfig>) -> Self {
        match thinking.filter(|thinking| thinking.is_on()) {
            None => Self::NoBlock,
            Some(it) if it.other.get("display").is_some_and(|how| how == "omitted") => {
                Self::EmptyBlock
            }
            Some(_) => Self::Text,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BlockKind {
    Thinking,
    Text,
    ToolUse,
}

pub struct ReplyEncoder {
    /// The reply as it is before the model has written anything.
    empty: MessagesReply,
    display: ThinkingDisplay,
    /// The index of the open block, or else of the next one.
    index: usize,
    open: Option<BlockKind>,
    has_text: bool,
    frames: Vec<u8>,
}

impl ReplyEncoder {
    pub fn new(run: &RunId, model: String, display: ThinkingDisplay) -> Self {
        let empty = MessagesReply {
            id: format!("msg_{run}"),
            role: "assistant".into(),
            model,
            usage: Some(Usage::default().into()),
            ..MessagesReply::default()
        };
        Self { empty, display, index: 0, open: None, has_text: false, frames: Vec::new() }
    }

    pub fn whole(self, Answer { mut reply, ghost, usage, .. }: Answer) -> Event {
        let (stop, mut content) = (take_stop(&mut reply), Vec::<Block>::new());
        if !reply.thinking.is_empty() && self.display != ThinkingDisplay::NoBlock {
            let is_shown = self.display == ThinkingDisplay::Text;
            let thinking = if is_shown { reply.thinking } else { String::new() };
            content.push(Body::Thinking { thinking, signature: Some(OWN_SIGNATURE.into()) }.into());
        }
        content.extend((!reply.text.is_empty()).then(|| Block::text(reply.text)));
        content.extend(reply.tool_calls.into_iter().map(|ToolCall { id, function, .. }| {
            let input = input_of(&function.arguments);
            Block::from(Body::ToolUse { id, name: function.name, input })
        }));
        let (usage, ghost) = (Some(usage.into()), Some(json!(ghost)));
        Event::Message(MessagesReply { content, stop, usage, ghost, ..self.empty })
    }

    pub fn opening(&mut self) -> Vec<u8> {
        self.send(&Event::MessageStart { message: self.empty.clone() });
        mem::take(&mut self.frames)
    }

    pub fn frames(&mut self, next: TurnEvent) -> Vec<u8> {
        match next {
            ControlFlow::Continue(Delta::Thinking(thinking)) => self.thinking(thinking),
            ControlFlow::Continue(Delta::Text(text)) => self.text(text),
            ControlFlow::Break(Ok(answer)) => self.end(answer),
            // Send no `message_stop`, so that no client takes a failed stream for a whole reply.
            ControlFlow::Break(Err(error)) => self.send(&error.anthropic_body()),
        }
        mem::take(&mut self.frames)
    }

    fn thinking(&mut self, thinking: String) {
        if thinking.is_empty() || self.display == ThinkingDisplay::NoBlock {
            return;
        }
        if self.open != Some(BlockKind::Thinking) {
            let body = Body::Thinking { thinking: String::new(), signature: Some(String::new()) };
            self.start_block(BlockKind::Thinking, body.into());
        }
        if self.display == ThinkingDisplay::Text {
            self.delta(BlockDelta::Thinking { thinking });
        }
    }

    fn text(&mut self, text: String) {
        if text.is_empty() {
            return;
        }
        if self.open != Some(BlockKind::Text) {
            self.start_block(BlockKind::Text, Block::text(""));
        }
        self.has_text = true;
        self.delta(BlockDelta::Text { text });
    }

    /// Sends the parts of the answer that were not streamed, and the last events.
    fn end(&mut self, Answer { mut reply, ghost, usage, .. }: Answer) {
        let stop = take_stop(&mut reply);
        if self.index == 0 && self.open.is_none() {
            self.thinking(reply.thinking);
        }
        if !self.has_text {
            self.text(reply.text);
        }
        for ToolCall { id, function, .. } in reply.tool_calls {
            let partial_json = input_of(&function.arguments).to_string();
            let body = Body::ToolUse { id, name: function.name, input: json!({}) };
            self.start_block(BlockKind::ToolUse, body.into());
            self.delta(BlockDelta::InputJson { partial_json });
        }
        self.stop_block();
        let (usage, ghost) = (Some(usage.into()), Some(json!(ghost)));
        self.send(&Event::MessageDelta { delta: stop, usage, ghost });
        self.send(&Event::MessageStop);
    }

    fn start_block(&mut self, kind: BlockKind, content_block: Block) {
        self.stop_block();
        self.open = Some(kind);
        self.send(&Event::ContentBlockStart { index: self.index, content_block });
    }

    fn delta(&mut self, delta: BlockDelta) {
        self.send(&Event::ContentBlockDelta { index: self.index, delta });
    }

    fn stop_block(&mut self) {
        let Some(kind) = self.open.take() else { return };
        if kind == BlockKind::Thinking {
            self.delta(BlockDelta::Signature { signature: OWN_SIGNATURE.into() });
        }
        self.send(&Event::ContentBlockStop { index: self.index });
        self.index += 1;
    }

    fn send(&mut self, event: &Event) {
        let _ = writeln!(self.frames, "event: {}", event.name());
        event_stream::data(&mut self.frames, event);
    }
}

fn take_stop(reply: &mut ChatOutput) -> Stop {
    // Clients run their tools only for this reason, and some servers give `stop` beside calls.
    let finish = match reply.finish_reason {
        Finish::Stop | Finish::ToolCalls if reply.tool_calls.is_empty() => Finish::Stop,
        Finish::Stop => Finish::ToolCalls,
        finish => finish,
    };
    Stop::of(finish, reply.stop_sequence.take(), reply.refusal.take())
}
