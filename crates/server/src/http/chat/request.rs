//! The chat request in OpenAI's format, as real clients send it. Unknown fields are ignored. Known
//! fields that the server cannot support are refused.

use ghostswarm_protocol::{
    Budget, Content, Image, Message, Part, Prompt, Role, Sampling, ToolCall, ToolDeclaration,
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::http::{
    body, caller::first_user, error::ApiError, jobs::JobRequest, turn::check_sampling,
};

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
    /// The number of choices, which must be 1.
    n: Option<u32>,
    #[schema(ignore)]
    logprobs: Option<bool>,
    #[schema(ignore)]
    audio: Option<Value>,
    #[schema(ignore)]
    functions: Option<Vec<Value>>,
    #[schema(ignore)]
    web_search_options: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct ChatMessage {
    /// `developer` is read as `system`.
    role: Role,
    /// A string, a list of parts, or null beside `tool_calls`.
    content: Option<Value>,
    name: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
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
        let messages = self
            .messages
            .into_iter()
            .enumerate()
            .map(|(index, message)| message.into_message(index));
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
                passthrough: None,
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
            tool_choice: self.tool_choice,
            parallel_tool_calls: self.parallel_tool_calls,
            ..prompt
        })
    }

    fn check(&self) -> Result<(), ApiError> {
        check_sampling(self.temperature, self.top_p)?;
        let nameless = |tool: &Value| !tool["function"]["name"].is_string();
        let checks = [
            (
                "n",
                self.n.is_some_and(|n| n != 1),
                "must be 1; for several samples and a vote, use the model `ghost-swarm`",
            ),
            ("logprobs", self.logprobs == Some(true), "is not supported"),
            ("audio", self.audio.is_some(), "is not supported; replies are text"),
            (
                "functions",
                self.functions.as_ref().is_some_and(|list| !list.is_empty()),
                "is not supported; use `tools`",
            ),
            ("web_search_options", self.web_search_options.is_some(), "is not supported"),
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

impl ChatMessage {
    fn into_message(self, index: usize) -> Result<Message, ApiError> {
        let invalid = |field: &str, why: &str| {
            let param = format!("messages[{index}].{field}");
            ApiError::invalid(&param, format!("`{param}` {why}"))
        };
        let mut tool_calls = self.tool_calls.unwrap_or_default();
        // Clients send back the `index` of the stream, which strict servers refuse.
        tool_calls
            .iter_mut()
            .for_each(|call| call.extra.retain(|name, value| name != "index" && !value.is_null()));
        let content = match self.content {
            None if !tool_calls.is_empty() => Content::None,
            None if matches!(self.role, Role::Assistant | Role::Tool) => {
                Content::Text(String::new())
            }
            Some(Value::String(text)) => Content::Text(text),
            Some(Value::Array(parts)) => {
                content_of(parts).map_err(|why| invalid("content", &why))?
            }
            _ => return Err(invalid("content", "must be a string or a list of parts")),
        };
        if self.role == Role::Tool && self.tool_call_id.is_none() {
            return Err(invalid("tool_call_id", "is required in a tool's result"));
        }
        if self.role == Role::System && content.images() > 0 {
            return Err(invalid("content", "may not hold an image in a system message"));
        }
        Ok(Message {
            content,
            name: self.name,
            tool_calls,
            tool_call_id: self.tool_call_id,
            ..Message::new(self.role, "")
        })
    }
}

fn content_of(parts: Vec<Value>) -> Result<Content, String> {
    let part = |mut part: Value| match (
        part["type"].as_str().unwrap_or_default().to_owned().as_str(),
        part.as_object_mut(),
    ) {
        (kind @ ("text" | "refusal"), Some(fields)) => match fields.remove(kind) {
            Some(Value::String(text)) => Ok(Part::Text { text }),
            _ => Err(format!("has a part without its `{kind}`")),
        },
        ("image_url", Some(fields)) => fields
            .remove("image_url")
            .map(|image_url| Part::Image { image: Image(image_url) })
            .ok_or("has a part without its `image_url`".into()),
        (kind, _) => Err(format!(
            "has a part of type `{}`; only `text` and `image_url` are supported",
            ghostswarm_protocol::excerpt(kind, 40)
        )),
    };
    parts.into_iter().map(part).collect::<Result<_, _>>().map(Content::of_parts)
}
