//! The chat completion response in OpenAI's format, either whole or as stream chunks.

use std::ops::ControlFlow;

use chrono::Utc;
use ghostswarm_protocol::{ChatOutput, Delta, Finish, RunId, ToolCall};
use ghostswarm_wire::chat::CompletionUsage;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::http::{
    error::ApiError,
    event_stream,
    turn::{Answer, Ghost},
};

#[derive(Serialize, ToSchema)]
pub struct Completion {
    id: String,
    object: &'static str,
    created: i64,
    model: String,
    choices: Vec<Choice>,
    usage: CompletionUsage,
    ghost: Ghost,
}

#[derive(Serialize, ToSchema)]
struct Choice {
    index: u32,
    message: ReplyMessage,
    finish_reason: Finish,
    /// The tokens' log-probabilities, if they were asked of a node's own model.
    logprobs: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct ReplyMessage {
    role: &'static str,
    content: Option<String>,
    /// The model's reason for declining to answer.
    refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

#[derive(Serialize, ToSchema)]
pub struct Chunk<'a> {
    id: &'a str,
    object: &'static str,
    created: i64,
    model: &'a str,
    choices: Vec<ChunkChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<CompletionUsage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ghost: Option<Ghost>,
}

#[derive(Serialize, ToSchema)]
struct ChunkChoice {
    index: u32,
    delta: ChunkDelta,
    finish_reason: Option<Finish>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<Value>,
}

#[derive(Default, Serialize, ToSchema)]
struct ChunkDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    /// The model's thinking, or a swarm's progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<IndexedCall>,
}

#[derive(Serialize, ToSchema)]
struct IndexedCall {
    index: usize,
    #[serde(flatten)]
    call: ToolCall,
}

/// Encodes the output of one run as a completion, or as the chunks of a stream.
pub struct ReplyEncoder {
    id: String,
    created: i64,
    model: String,
    with_usage: bool,
    has_content: bool,
}

impl ReplyEncoder {
    pub fn new(run: &RunId, model: String, with_usage: bool) -> Self {
        Self {
            id: format!("chatcmpl-{run}"),
            created: Utc::now().timestamp(),
            model,
            with_usage,
            has_content: false,
        }
    }

    pub fn completion(self, Answer { reply, ghost, usage }: Answer) -> Completion {
        let choices = choices(reply);
        Completion {
            id: self.id,
            object: "chat.completion",
            created: self.created,
            model: self.model,
            choices,
            usage: usage.into(),
            ghost,
        }
    }

    pub fn opening(&self) -> Vec<u8> {
        let mut frames = Vec::new();
        event_stream::data(
            &mut frames,
            &self.chunk(ChunkDelta {
                role: Some("assistant"),
                content: Some(String::new()),
                ..ChunkDelta::default()
            }),
        );
        frames
    }

    pub fn frames(&mut self, next: ControlFlow<Result<Answer, ApiError>, Delta>) -> Vec<u8> {
        let mut frames = Vec::with_capacity(256);
        match next {
            ControlFlow::Continue(delta) => self.delta(&mut frames, delta),
            ControlFlow::Break(Ok(answer)) => self.close(&mut frames, answer),
            // Send no finish reason and no `[DONE]`, so that clients cannot take a failed stream
            // for a complete reply.
            ControlFlow::Break(Err(error)) => event_stream::data(&mut frames, &error.body()),
        }
        frames
    }

    fn delta(&mut self, frames: &mut Vec<u8>, delta: Delta) {
        let delta = match delta {
            Delta::Text(text) => ChunkDelta { content: Some(text), ..ChunkDelta::default() },
            Delta::Thinking(text) => {
                ChunkDelta { reasoning_content: Some(text), ..ChunkDelta::default() }
            }
        };
        self.has_content |= delta.content.is_some();
        event_stream::data(frames, &self.chunk(delta));
    }

    fn close(&mut self, frames: &mut Vec<u8>, Answer { reply, ghost, usage }: Answer) {
        let mut choices = choices(reply).into_iter().peekable();
        let mut ghost = Some(ghost);
        while let Some(Choice { index, message, finish_reason, logprobs }) = choices.next() {
            let is_sent = index == 0 && self.has_content;
            let content = message.content.filter(|text| !is_sent && !text.is_empty());
            let has_text = content.is_some() || message.refusal.is_some() || index > 0;
            let role = (index > 0).then_some("assistant");
            let text =
                ChunkDelta { role, content, refusal: message.refusal, ..ChunkDelta::default() };
            let calls =
                message.tool_calls.into_iter().enumerate().map(|(index, call)| ChunkDelta {
                    tool_calls: vec![IndexedCall { index, call }],
                    ..ChunkDelta::default()
                });
            for delta in has_text.then_some(text).into_iter().chain(calls) {
                let choices =
                    vec![ChunkChoice { index, delta, finish_reason: None, logprobs: None }];
                event_stream::data(frames, &self.chunk_of(choices));
            }
            let (delta, finish_reason) = (ChunkDelta::default(), Some(finish_reason));
            let last = self.chunk_of(vec![ChunkChoice { index, delta, finish_reason, logprobs }]);
            let ghost = ghost.take_if(|_| choices.peek().is_none());
            event_stream::data(frames, &Chunk { ghost, ..last });
        }
        if self.with_usage {
            let chunk = Chunk { usage: Some(usage.into()), ..self.chunk_of(Vec::new()) };
            event_stream::data(frames, &chunk);
        }
        frames.extend_from_slice(b"data: [DONE]\n\n");
    }

    fn chunk(&self, delta: ChunkDelta) -> Chunk<'_> {
        self.chunk_of(vec![ChunkChoice { index: 0, delta, finish_reason: None, logprobs: None }])
    }

    fn chunk_of(&self, choices: Vec<ChunkChoice>) -> Chunk<'_> {
        Chunk {
            id: &self.id,
            object: "chat.completion.chunk",
            created: self.created,
            model: &self.model,
            choices,
            usage: None,
            ghost: None,
        }
    }
}

fn choices(mut first: ChatOutput) -> Vec<Choice> {
    let others = std::mem::take(&mut first.details.other_choices).into_iter().map(ChatOutput::from);
    let choice = |(index, reply): (u32, ChatOutput)| {
        let ChatOutput { text, thinking, finish_reason, tool_calls, refusal, details, .. } = reply;
        let has_content = !text.is_empty() || (tool_calls.is_empty() && refusal.is_none());
        let message = ReplyMessage {
            role: "assistant",
            content: has_content.then_some(text),
            refusal,
            reasoning_content: Some(thinking).filter(|thinking| !thinking.is_empty()),
            tool_calls,
        };
        Choice { index, message, finish_reason, logprobs: details.logprobs }
    };
    (0..).zip(std::iter::once(first).chain(others)).map(choice).collect()
}
