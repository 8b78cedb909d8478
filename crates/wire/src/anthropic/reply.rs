//! A reply from `/v1/messages`: whole, as the events of a stream, or as an error.

use ghostswarm_protocol::{Finish, Tokens, Usage, ports::TokenCounts};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::block::{Block, blocks};

/// A whole reply, or one event of a stream. Each says in its `type` which it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Message(MessagesReply),
    MessageStart {
        #[serde(serialize_with = "with_type")]
        message: MessagesReply,
    },
    ContentBlockStart {
        index: usize,
        content_block: Block,
    },
    ContentBlockDelta {
        index: usize,
        delta: BlockDelta,
    },
    ContentBlockStop {
        index: usize,
    },
    MessageDelta {
        delta: Stop,
        usage: Option<MessagesUsage>,
        #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
        ghost: Option<Value>,
    },
    MessageStop,
    Error {
        error: Value,
    },
    /// `ping`, and events that the API may add.
    #[serde(other)]
    Ping,
}

fn with_type<S: serde::Serializer>(reply: &MessagesReply, out: S) -> Result<S::Ok, S::Error> {
    Event::Message(reply.clone()).serialize(out)
}

impl Event {
    /// The name under which a stream sends the event.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Message(_) => "message",
            Self::MessageStart { .. } => "message_start",
            Self::ContentBlockStart { .. } => "content_block_start",
            Self::ContentBlockDelta { .. } => "content_block_delta",
            Self::ContentBlockStop { .. } => "content_block_stop",
            Self::MessageDelta { .. } => "message_delta",
            Self::MessageStop => "message_stop",
            Self::Error { .. } => "error",
            Self::Ping => "ping",
        }
    }

    /// Builds the error that goes with an HTTP status. `code` is ghostswarm's own, finer class.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let kind = match status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 | 529 => "overloaded_error",
            408 | 504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        Self::Error { error: serde_json::json!({"type": kind, "message": message, "code": code}) }
    }
}

/// A reply in Anthropic's format. Its `type` is `message`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct MessagesReply {
    pub id: String,
    pub role: String,
    pub model: String,
    /// Blocks of type `thinking`, `text` and `tool_use`.
    #[serde(deserialize_with = "blocks")]
    #[schema(value_type = Vec<Object>)]
    pub content: Vec<Block>,
    #[serde(flatten)]
    pub stop: Stop,
    pub usage: Option<MessagesUsage>,
    /// The fields that ghostswarm adds, as in a chat completion.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub ghost: Option<Value>,
}

/// Why a reply ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = MessagesStop)]
pub struct Stop {
    /// `end_turn`, `max_tokens`, `stop_sequence`, `tool_use` or `refusal`.
    pub stop_reason: Option<String>,
    pub stop_sequence: Option<String>,
    /// For a refusal, `explanation` gives the model's reason.
    #[schema(value_type = Option<Object>)]
    pub stop_details: Option<Value>,
}

impl Stop {
    pub fn of(finish: Finish, stop_sequence: Option<String>, refusal: Option<String>) -> Self {
        let reason = match finish {
            _ if refusal.is_some() => "refusal",
            Finish::ContentFilter => "refusal",
            Finish::Length => "max_tokens",
            Finish::ToolCalls => "tool_use",
            Finish::Stop if stop_sequence.is_some() => "stop_sequence",
            Finish::Stop => "end_turn",
        };
        let details = || serde_json::json!({"type": "refusal", "explanation": refusal});
        Self {
            stop_reason: Some(reason.into()),
            stop_sequence,
            stop_details: (reason == "refusal").then(details),
        }
    }

    pub fn finish(&self, has_calls: bool) -> Finish {
        match self.stop_reason.as_deref() {
            Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => Finish::Length,
            Some("refusal") => Finish::ContentFilter,
            _ if has_calls => Finish::ToolCalls,
            _ => Finish::Stop,
        }
    }

    pub fn refusal(&self) -> Option<String> {
        let explanation = self.stop_details.as_ref()?["explanation"].as_str()?;
        (self.stop_reason.as_deref() == Some("refusal")).then(|| explanation.to_owned())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum BlockDelta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(rename = "input_json_delta")]
    InputJson { partial_json: String },
    #[serde(other)]
    Other,
}

/// `input_tokens` does not include the tokens that were read from a cache or written to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MessagesUsage {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    #[serde(skip_serializing)]
    #[schema(ignore, value_type = Object)]
    cache_creation: Option<CacheCreation>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    #[schema(inline)]
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u64>,
}

impl From<Usage> for MessagesUsage {
    fn from(usage: Usage) -> Self {
        let of_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        Self {
            input_tokens: Some(usage.prompt_tokens.saturating_sub(of_cache)),
            cache_creation_input_tokens: Some(usage.cache_write_tokens),
            cache_creation: None,
            cache_read_input_tokens: Some(usage.cached_tokens),
            output_tokens: Some(usage.completion_tokens),
            output_tokens_details: Some(OutputDetails {
                thinking_tokens: Some(usage.reasoning_tokens),
            }),
        }
    }
}

impl MessagesUsage {
    /// Returns the counts after a later event. Its counts are totals, and it may leave some out.
    pub fn updated(self, later: Self) -> Self {
        // Some gateways write 0 for all the counts of the prompt, which they have already sent.
        let counts_prompt = later.counts().is_some_and(|counts| counts.prompt > 0);
        let newer = |count: fn(Self) -> Option<u64>| {
            count(later).filter(|it| *it > 0 || counts_prompt).or(count(self))
        };
        Self {
            input_tokens: newer(|it| it.input_tokens),
            cache_creation_input_tokens: newer(|it| it.cache_creation_input_tokens),
            cache_creation: later.cache_creation.or(self.cache_creation),
            cache_read_input_tokens: newer(|it| it.cache_read_input_tokens),
            output_tokens: newer(|it| it.output_tokens),
            output_tokens_details: later.output_tokens_details.or(self.output_tokens_details),
        }
    }

    /// Returns `None` if the server counted nothing.
    pub fn counts(self) -> Option<TokenCounts> {
        // No real count comes near this bound, which keeps later sums from overflowing.
        let count = |tokens: Option<u64>| tokens.unwrap_or_default().min(Tokens::from(u32::MAX));
        let cached = count(self.cache_read_input_tokens);
        let cache_write = count(self.cache_creation_input_tokens);
        let counts = TokenCounts {
            prompt: count(self.input_tokens) + cached + cache_write,
            completion: count(self.output_tokens),
            cached,
            cache_write,
            long_cache_write: self.cache_creation.and_then(|it| it.ephemeral_1h_input_tokens),
            reasoning: count(self.output_tokens_details.and_then(|it| it.thinking_tokens)),
            cost: None,
        };
        (counts.prompt + counts.completion > 0).then_some(counts)
    }
}
