//! The items of a response's output, and its usage.

use ghostswarm_protocol::{self as protocol, ports::TokenCounts};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::chat::usage::{MAX_TOKENS, cost};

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

/// Reads a provider's `usage`. Returns `None` for zeros, which some servers send for "unknown".
pub fn token_counts(usage: &Value) -> Option<TokenCounts> {
    let count = |value: &Value| Some(value.as_u64()?.min(MAX_TOKENS));
    let (prompt, completion) = (count(&usage["input_tokens"])?, count(&usage["output_tokens"])?);
    let detail = |group: &str, name: &str| count(&usage[group][name]).unwrap_or_default();
    let cached = detail("input_tokens_details", "cached_tokens").min(prompt);
    let reasoning = detail("output_tokens_details", "reasoning_tokens");
    // Some servers count reasoning in the total, but not in the output.
    let total = prompt + completion + reasoning;
    let completion = if usage["total_tokens"] == total { total - prompt } else { completion };
    (prompt + completion > 0).then(|| TokenCounts {
        prompt,
        completion,
        cached,
        cache_write: detail("input_tokens_details", "cache_write_tokens").min(prompt - cached),
        long_cache_write: None,
        reasoning: reasoning.min(completion),
        cost: cost(usage),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_are_no_usage_and_a_huge_count_is_capped() {
        let counts =
            |each: u64| token_counts(&json!({"input_tokens": each, "output_tokens": each}));
        assert_eq!(counts(0), None);
        assert_eq!(counts(u64::MAX).map(|it| it.prompt + it.completion), Some(2 * MAX_TOKENS));
    }
}
