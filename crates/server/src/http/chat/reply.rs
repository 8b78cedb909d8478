//! The chat completion response in OpenAI's format, either whole or as stream chunks.

use std::ops::ControlFlow;

use chrono::Utc;
use ghostswarm_protocol::{ChatOutput, Delta, Finish, RunId, ToolCall, Usage};
use serde::Serialize;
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
    usage: Usage,
    ghost: Ghost,
}

#[derive(Serialize, ToSchema)]
struct Choice {
    index: u32,
    message: ReplyMessage,
    finish_reason: Finish,
    /// Always null.
    logprobs: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct ReplyMessage {
    role: &'static str,
    content: Option<String>,
    /// Always null.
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
    usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ghost: Option<Ghost>,
}

#[derive(Serialize, ToSchema)]
struct ChunkChoice {
    index: u32,
    delta: ChunkDelta,
    finish_reason: Option<Finish>,
}

#[derive(Default, Serialize, ToSchema)]
struct ChunkDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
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
        let ChatOutput { text, thinking, finish_reason, tool_calls, .. } = reply;
        let message = ReplyMessage {
            role: "assistant",
            content: Some(text).filter(|text| !text.is_empty() || tool_calls.is_empty()),
            refusal: None,
            reasoning_content: Some(thinking).filter(|thinking| !thinking.is_empty()),
            tool_calls,
        };
        let choices = vec![Choice { index: 0, message, finish_reason, logprobs: None }];
        Completion {
            id: self.id,
            object: "chat.completion",
            created: self.created,
            model: self.model,
            choices,
            usage,
            ghost,
        }
    }

    pub fn opening(&self) -> Vec<u8> {
        let mut frames = Vec::new();
        event_stream::data(
            &mut frames,
            &self.chunk(
                ChunkDelta {
                    role: Some("assistant"),
                    content: Some(String::new()),
                    ..ChunkDelta::default()
                },
                None,
            ),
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
        event_stream::data(frames, &self.chunk(delta, None));
    }

    fn close(&mut self, frames: &mut Vec<u8>, Answer { reply, ghost, usage }: Answer) {
        let ChatOutput { text, finish_reason, tool_calls, .. } = reply;
        if !self.has_content && !text.is_empty() {
            self.delta(frames, Delta::Text(text));
        }
        for (index, call) in tool_calls.into_iter().enumerate() {
            event_stream::data(
                frames,
                &self.chunk(
                    ChunkDelta {
                        tool_calls: vec![IndexedCall { index, call }],
                        ..ChunkDelta::default()
                    },
                    None,
                ),
            );
        }
        event_stream::data(
            frames,
            &Chunk { ghost: Some(ghost), ..self.chunk(ChunkDelta::default(), Some(finish_reason)) },
        );
        if self.with_usage {
            event_stream::data(
                frames,
                &Chunk {
                    choices: Vec::new(),
                    usage: Some(usage),
                    ..self.chunk(ChunkDelta::default(), None)
                },
            );
        }
        frames.extend_from_slice(b"data: [DONE]\n\n");
    }

    fn chunk(&self, delta: ChunkDelta, finish_reason: Option<Finish>) -> Chunk<'_> {
        let choices = vec![ChunkChoice { index: 0, delta, finish_reason }];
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
