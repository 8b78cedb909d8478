//! The chat request in OpenAI's format, as real clients send it. Unknown fields are passed on to the
//! node. Known fields that the server cannot support are refused.

use ghostswarm_protocol::{
    Api, Budget, Extra, Message, Passthrough, Prompt, Sampling, ToolDeclaration,
};
use ghostswarm_wire::chat::{ChatMessage, InvalidField};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::http::{
    body,
    caller::first_user,
    error::ApiError,
    jobs::JobRequest,
    turn::{check_sampling, check_unknown_fields},
};

/// OpenAI's own limit.
const MAX_CHOICES: u32 = 128;

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"model": "ghost", "messages": [{"role": "user", "content": "Hello"}]}))]
pub struct ChatRequest {
    /// The model to use, `ghost` by default. `/v1/models` lists the others.
    pub model: Option<String>,
    messages: Vec<ChatMessage>,
    pub stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(default, deserialize_with = "body::count")]
    max_tokens: Option<u32>,
    #[serde(default, deserialize_with = "body::count")]
    max_completion_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    /// A stop sequence, or a list of them.
    stop: Option<Value>,
    seed: Option<i64>,
    presence_penalty: Option<f64>,
    frequency_penalty: Option<f64>,
    logit_bias: Option<Value>,
    reasoning_effort: Option<String>,
    verbosity: Option<String>,
    response_format: Option<Value>,
    /// The client's own tools. Calls to them are returned as `tool_calls`.
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    user: Option<String>,
    /// Names the end user if `user` does not.
    safety_identifier: Option<String>,
    /// With `false`, only the run's status and usage are kept.
    pub store: Option<bool>,
    /// An alias of `ghost.budget`.
    budget: Option<Budget>,
    /// An alias of `ghost.node`.
    node: Option<String>,
    ghost: Option<JobRequest>,
    /// The number of choices. Only a node's own model writes more than one.
    n: Option<u32>,
    #[schema(ignore)]
    audio: Option<Value>,
    #[schema(ignore)]
    functions: Option<Vec<Value>>,
    /// The fields for the node, such as `logprobs` and `top_k`.
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    other: Extra,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl ChatRequest {
    pub fn wants_usage(&self) -> bool {
        self.stream_options.as_ref().and_then(|options| options.include_usage).unwrap_or_default()
    }

    /// Takes ghostswarm's own options, from `ghost` or from their top-level aliases.
    pub fn take_ghost(&mut self) -> JobRequest {
        let ghost = self.ghost.take().unwrap_or_default();
        JobRequest {
            budget: ghost.budget.or(self.budget),
            node: ghost.node.or(self.node.take()),
            user: first_user([ghost.user, self.user.take(), self.safety_identifier.take()]),
            ..ghost
        }
    }

    pub fn into_prompt(self) -> Result<Prompt, ApiError> {
        self.check()?;
        let stop = match self.stop {
            Some(Value::String(stop)) => vec![stop],
            Some(list) => serde_json::from_value(list).map_err(|_| {
                ApiError::invalid("stop", "`stop` must be a string or a list of strings")
            })?,
            None => Vec::new(),
        };
        let Self {
            temperature,
            top_p,
            seed,
            presence_penalty,
            frequency_penalty,
            logit_bias,
            reasoning_effort,
            verbosity,
            response_format,
            ..
        } = self;
        let mut fields = self.other;
        // These values ask for what happens anyway, and some servers refuse the field.
        fields.retain(|name, value| !value.is_null() && (name != "logprobs" || *value != false));
        let messages = self.messages.into_iter().enumerate().map(message);
        let prompt = Prompt { messages: messages.collect::<Result<_, _>>()?, ..Prompt::default() };
        if prompt.messages.is_empty() {
            return Err(ApiError::invalid("messages", "`messages` must hold at least one message"));
        }
        Ok(Prompt {
            sampling: Sampling {
                temperature,
                top_p,
                stop,
                seed,
                presence_penalty,
                frequency_penalty,
                logit_bias,
                reasoning_effort,
                verbosity,
                response_format,
                passthrough: (!fields.is_empty()).then_some(Passthrough { api: Api::Chat, fields }),
            },
            max_tokens: self.max_completion_tokens.or(self.max_tokens).map(Into::into),
            tools: self
                .tools
                .iter()
                .flatten()
                .map(|tool| {
                    ToolDeclaration::of_client(
                        tool["function"]["name"].as_str().unwrap_or_default(),
                        tool,
                    )
                })
                .collect(),
            choices: self.n.filter(|n| *n > 1),
            tool_choice: self.tool_choice,
            parallel_tool_calls: self.parallel_tool_calls,
            ..prompt
        })
    }

    fn check(&self) -> Result<(), ApiError> {
        check_sampling(self.temperature, self.top_p)?;
        check_unknown_fields(&self.other)?;
        let nameless = |tool: &Value| !tool["function"]["name"].is_string();
        let checks = [
            ("n", self.n.is_some_and(|n| !(1..=MAX_CHOICES).contains(&n)), "must be from 1 to 128"),
            ("audio", self.audio.is_some(), "is not supported; replies are text"),
            (
                "functions",
                self.functions.as_ref().is_some_and(|list| !list.is_empty()),
                "is not supported; use `tools`",
            ),
            ("max_tokens", self.max_tokens == Some(0), "must be at least 1"),
            ("max_completion_tokens", self.max_completion_tokens == Some(0), "must be at least 1"),
            (
                "tools",
                self.tools.iter().flatten().any(nameless),
                "must be functions, each with a `function.name`",
            ),
        ];
        ApiError::first_invalid(checks)
    }
}

fn message((index, message): (usize, ChatMessage)) -> Result<Message, ApiError> {
    Message::try_from(message).map_err(|InvalidField { field, why }| {
        let param = format!("messages[{index}].{field}");
        ApiError::invalid(&param, format!("`{param}` {why}"))
    })
}
