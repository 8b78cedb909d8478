//! The request of the Responses API. As in chat, unknown fields are ignored, and known fields that
//! the server cannot support are refused.

use std::collections::BTreeMap;

use ghostswarm_protocol::{Message, Prompt, Role, Sampling, ToolDeclaration, excerpt};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::reply::{Reasoning, Settings, Text};
use crate::http::{body, caller::first_user, error::ApiError, jobs::JobRequest, turn};

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"model": "ghost", "input": "Hello"}))]
pub struct ResponseRequest {
    /// The model to use, `ghost` by default. `/v1/models` lists the others.
    model: Option<String>,
    /// A string, or a list of messages, function calls and their outputs.
    pub input: Option<Value>,
    /// Instructions that apply to this response only.
    instructions: Option<String>,
    /// A stored response of the same owner, whose conversation this one continues.
    previous_response_id: Option<String>,
    /// Whether the response can be fetched and continued; true by default.
    store: Option<bool>,
    pub stream: Option<bool>,
    #[serde(default, deserialize_with = "body::count")]
    max_output_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    reasoning: Option<Reasoning>,
    text: Option<Text>,
    /// The client's own functions. Calls to them are returned as `function_call` items.
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    metadata: Option<BTreeMap<String, String>>,
    user: Option<String>,
    /// Names the end user if `user` does not.
    safety_identifier: Option<String>,
    ghost: Option<JobRequest>,
    #[schema(ignore)]
    background: Option<bool>,
    #[schema(ignore)]
    conversation: Option<Value>,
    #[schema(ignore)]
    prompt: Option<Value>,
    #[schema(ignore)]
    top_logprobs: Option<u32>,
    #[schema(ignore)]
    include: Option<Vec<String>>,
    #[schema(ignore)]
    max_tool_calls: Option<u32>,
}

impl ResponseRequest {
    pub fn take_ghost(&mut self) -> JobRequest {
        let ghost = self.ghost.take().unwrap_or_default();
        let user = first_user([ghost.user, self.user.take(), self.safety_identifier.take()]);
        JobRequest { user, ..ghost }
    }

    /// Validates the request, and takes the settings that the response repeats.
    pub fn settings(&mut self) -> Result<Settings, ApiError> {
        self.check()?;
        Ok(Settings {
            model: turn::model_name(self.model.take()),
            instructions: self.instructions.take(),
            previous_response_id: self.previous_response_id.take().filter(|id| !id.is_empty()),
            store: self.store.unwrap_or(true),
            max_output_tokens: self.max_output_tokens,
            temperature: self.temperature,
            top_p: self.top_p,
            reasoning: self.reasoning.take().unwrap_or_default(),
            text: self.text.take().unwrap_or_default(),
            tools: self.tools.take().unwrap_or_default(),
            tool_choice: self.tool_choice.take().unwrap_or("auto".into()),
            parallel_tool_calls: self.parallel_tool_calls.unwrap_or(true),
            metadata: self.metadata.take().unwrap_or_default(),
            user: self.user.clone(),
        })
    }

    fn check(&self) -> Result<(), ApiError> {
        turn::check_sampling(self.temperature, self.top_p)?;
        let wants_logprobs = self.include.iter().flatten().any(|what| what.ends_with(".logprobs"));
        ApiError::first_invalid([
            (
                "background",
                self.background == Some(true),
                "is not supported; for work that outlives its request, submit a job or a goal",
            ),
            (
                "conversation",
                self.conversation.is_some(),
                "is not supported; use `previous_response_id`",
            ),
            ("prompt", self.prompt.is_some(), "is not supported; use `instructions`"),
            ("top_logprobs", self.top_logprobs.is_some_and(|top| top > 0), "is not supported"),
            ("include", wants_logprobs, "cannot give log-probabilities"),
            (
                "max_tool_calls",
                self.max_tool_calls.is_some(),
                "is not supported; limit a run with `ghost.budget`",
            ),
            ("max_output_tokens", self.max_output_tokens == Some(0), "must be at least 1"),
        ])
    }
}

/// Converts the request to a chat prompt, which is the form that model servers receive.
pub fn prompt(settings: &Settings, mut messages: Vec<Message>) -> Result<Prompt, ApiError> {
    if let Some(instructions) = &settings.instructions {
        messages.insert(0, Message::new(Role::System, instructions));
    }
    let prompt = Prompt { messages, ..Prompt::default() };
    if prompt.messages.is_empty() {
        return Err(ApiError::invalid("input", "`input` must hold at least one message"));
    }
    let tools = settings.tools.iter().enumerate().map(|(index, tool)| declaration(index, tool));
    let tools: Vec<_> = tools.collect::<Result<_, _>>()?;
    Ok(Prompt {
        sampling: Sampling {
            temperature: settings.temperature,
            top_p: settings.top_p,
            reasoning_effort: settings.reasoning.effort.clone(),
            verbosity: settings.text.verbosity.clone(),
            response_format: response_format(settings.text.format.as_ref())?,
            ..Sampling::default()
        },
        max_tokens: settings.max_output_tokens.map(Into::into),
        tool_choice: tool_choice(&settings.tool_choice)?,
        parallel_tool_calls: Some(settings.parallel_tool_calls).filter(|parallel| !parallel),
        tools,
        ..prompt
    })
}

/// Converts `{"type": kind, …fields}` of the Responses API to the chat API's `{"type": kind, kind:
/// {…fields}}`.
fn nested(kind: &str, flat: &Value, fields: &[&str]) -> Value {
    let given = fields.iter().filter(|field| !flat[field].is_null());
    let inner: Map<_, _> = given.map(|field| ((*field).to_owned(), flat[field].clone())).collect();
    json!({"type": kind, kind: inner})
}

fn declaration(index: usize, tool: &Value) -> Result<ToolDeclaration, ApiError> {
    let param = format!("tools[{index}]");
    let why = match (tool["type"].as_str().unwrap_or_default(), tool["name"].as_str()) {
        ("function", Some(name)) => {
            let tool = nested("function", tool, &["name", "description", "parameters", "strict"]);
            return Ok(ToolDeclaration::of_client(name, &tool));
        }
        ("function", None) => "needs a `name` beside its `type`".into(),
        (kind, _) => format!(
            "is of type `{}`, and only `function` is supported. The agent has this server's own tools without being given them",
            excerpt(kind, 40)
        ),
    };
    Err(ApiError::invalid(&param, format!("`{param}` {why}")))
}

fn tool_choice(choice: &Value) -> Result<Option<Value>, ApiError> {
    match choice.as_str() {
        Some("auto") => Ok(None),
        Some("none" | "required") => Ok(Some(choice.clone())),
        None if choice["type"] == "function" && choice["name"].is_string() => {
            Ok(Some(nested("function", choice, &["name"])))
        }
        _ => Err(ApiError::invalid(
            "tool_choice",
            "`tool_choice` must be `auto`, `none`, `required`, or a function with its `name`",
        )),
    }
}

fn response_format(format: Option<&Value>) -> Result<Option<Value>, ApiError> {
    let Some(format) = format else { return Ok(None) };
    match format["type"].as_str() {
        Some("text") => Ok(None),
        Some("json_object") => Ok(Some(json!({"type": "json_object"}))),
        Some("json_schema") if !format["schema"].is_null() => {
            Ok(Some(nested("json_schema", format, &["name", "description", "schema", "strict"])))
        }
        _ => Err(ApiError::invalid(
            "text.format",
            "`text.format` must be of type `text`, `json_object`, or `json_schema` with a `schema`",
        )),
    }
}
