//! The chat completion response in OpenAI's format, either whole or as stream chunks.

use std::ops::ControlFlow;

use chrono::Utc;
use ghostswarm_protocol::{
    Artifact, ChatOutput, Delta, Finish, Output, RunId, SwarmOutput, ToolCall, Usage, Verdict,
};
use ghostswarm_runs::run::Ended;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::{error::ApiError, event_stream};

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

/// The fields that ghostswarm adds to a response.
#[derive(Serialize, ToSchema)]
pub struct Ghost {
    run_id: RunId,
    #[serde(skip_serializing_if = "Option::is_none")]
    swarm: Option<SwarmOutput>,
    /// The verifier's verdict on the answer if `agent.verify` covers it, or the result of a swarm's
    /// `check`.
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    /// A value from 0 to 1, based on the verdict and log-probabilities, or on a swarm's agreement.
    /// It is not calibrated.
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f64>,
    /// The files that the run made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    artifacts: Vec<Artifact>,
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
    run: RunId,
    id: String,
    created: i64,
    model: String,
    with_usage: bool,
    has_content: bool,
}

impl ReplyEncoder {
    pub fn new(run: RunId, model: String, with_usage: bool) -> Self {
        Self {
            id: format!("chatcmpl-{run}"),
            run,
            created: Utc::now().timestamp(),
            model,
            with_usage,
            has_content: false,
        }
    }

    pub fn completion(self, output: Output, usage: Usage) -> Completion {
        let (ChatOutput { text, thinking, finish_reason, tool_calls, .. }, ghost) =
            Ghost::split(&self.run, output);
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

    pub fn frames(&mut self, next: ControlFlow<Ended, Delta>) -> Vec<u8> {
        let mut frames = Vec::with_capacity(256);
        match next {
            ControlFlow::Continue(delta) => self.delta(&mut frames, delta),
            ControlFlow::Break(Ended { result: Ok(output), usage, .. }) => {
                self.close(&mut frames, output, usage)
            }
            // Send no finish reason and no `[DONE]`, so that clients cannot take a failed stream
            // for a complete reply.
            ControlFlow::Break(Ended { result: Err(error), .. }) => {
                event_stream::data(&mut frames, &ApiError::from(error).body())
            }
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

    fn close(&mut self, frames: &mut Vec<u8>, output: Output, usage: Usage) {
        let (ChatOutput { text, finish_reason, tool_calls, .. }, ghost) =
            Ghost::split(&self.run, output);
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

impl Ghost {
    /// Splits a run's output into the chat reply and ghostswarm's additional fields.
    pub fn split(run: &RunId, output: Output) -> (ChatOutput, Self) {
        let plain = |text| ChatOutput { text, ..ChatOutput::default() };
        let (reply, swarm) = match output {
            Output::Chat(reply) => (reply, None),
            Output::Swarm(swarm) => (plain(swarm.text.clone()), Some(swarm)),
            // No chat request starts another kind of run.
            _ => (ChatOutput::default(), None),
        };
        let artifacts = swarm.as_ref().map_or(&reply.artifacts, |swarm| &swarm.artifacts).clone();
        let verdict = swarm.as_ref().map_or(reply.verdict, SwarmOutput::verdict);
        let confidence = swarm.as_ref().map_or(reply.confidence, SwarmOutput::confidence);
        let ghost = Self { run_id: run.clone(), swarm, verdict, confidence, artifacts };
        (reply, ghost)
    }
}
