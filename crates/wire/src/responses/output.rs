//! The items of a response's output, and its usage.

use ghostswarm_protocol::{self as protocol, Usd, ports::TokenCounts};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResponseStatus)]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = ResponseItem)]
pub struct Item {
    pub id: String,
    pub status: Status,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = ResponseItemBody)]
pub enum Body {
    /// The model's thinking, or the progress of tools and swarms. `summary` is always empty.
    Reasoning {
        summary: Vec<Value>,
        content: Vec<Part>,
    },
    Message {
        role: &'static str,
        content: Vec<Part>,
    },
    /// A call of one of the client's functions.
    FunctionCall {
        call_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        name: String,
        arguments: String,
    },
    /// A call of a client's tool whose input is free text.
    CustomToolCall {
        call_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        name: String,
        input: String,
    },
    ApplyPatchCall {
        call_id: String,
        operation: Value,
    },
    ShellCall {
        call_id: String,
        action: Value,
    },
    ToolSearchCall {
        call_id: String,
        execution: &'static str,
        arguments: Value,
    },
}

impl Body {
    /// The start of the id of an item of this type.
    pub fn id_prefix(&self) -> &'static str {
        match self {
            Self::Reasoning { .. } => "rs",
            Self::Message { .. } => "msg",
            Self::FunctionCall { .. } => "fc",
            Self::CustomToolCall { .. } => "ctc",
            Self::ApplyPatchCall { .. } => "apc",
            Self::ShellCall { .. } => "sh",
            Self::ToolSearchCall { .. } => "tsc",
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = ResponsePart)]
pub enum Part {
    ReasoningText {
        text: String,
    },
    /// `annotations` and `logprobs` are always empty.
    OutputText {
        text: String,
        annotations: Vec<Value>,
        logprobs: Vec<Value>,
    },
    Refusal {
        refusal: String,
    },
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = ResponseUsage)]
pub struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
    /// `cached_tokens` and `cache_write_tokens`, which are parts of `input_tokens`.
    input_tokens_details: Value,
    /// `reasoning_tokens`, which is a part of `output_tokens`.
    output_tokens_details: Value,
}

impl From<protocol::Usage> for Usage {
    fn from(usage: protocol::Usage) -> Self {
        let (cached, written) = (usage.cached_tokens, usage.cache_write_tokens);
        Self {
            input_tokens: usage.prompt_tokens,
            output_tokens: usage.completion_tokens,
            total_tokens: usage.total_tokens,
            input_tokens_details: json!({"cached_tokens": cached, "cache_write_tokens": written}),
            output_tokens_details: json!({"reasoning_tokens": usage.reasoning_tokens}),
        }
    }
}

/// Reads a provider's `usage`.
pub fn token_counts(usage: &Value) -> Option<TokenCounts> {
    /// xAI gives its cost in this fraction of a dollar.
    const TICK: f64 = 1e-10;
    let (prompt, completion) = (usage["input_tokens"].as_u64()?, usage["output_tokens"].as_u64()?);
    let detail = |group: &str, name: &str| usage[group][name].as_u64().unwrap_or_default();
    let cached = detail("input_tokens_details", "cached_tokens").min(prompt);
    let reasoning = detail("output_tokens_details", "reasoning_tokens");
    // Some servers count reasoning in the total, but not in the output.
    let total = prompt.saturating_add(completion).saturating_add(reasoning);
    let completion = if usage["total_tokens"] == total { total - prompt } else { completion };
    // With the user's own key, OpenRouter's `cost` is only its fee.
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64();
    let upstream = upstream.filter(|_| usage["is_byok"] == true).unwrap_or_default();
    let dollars = usage["cost"].as_f64().map(|cost| cost + upstream);
    let dollars = dollars.or(usage["cost_in_usd_ticks"].as_f64().map(|ticks| ticks * TICK));
    Some(TokenCounts {
        prompt,
        completion,
        cached,
        cache_write: detail("input_tokens_details", "cache_write_tokens").min(prompt - cached),
        reasoning: reasoning.min(completion),
        cost: dollars.and_then(|dollars| Usd::try_from(dollars).ok()),
    })
}
