//! The request of the Responses API. As in chat, unknown fields are passed on to the node.

use std::collections::BTreeMap;

use ghostswarm_protocol::{Api, Extra, Message, Passthrough, Prompt, Role, Sampling};
use ghostswarm_wire::responses::{ClientTools, read_format, read_tool_choice};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::reply::{Reasoning, Settings, Text};
use crate::http::{body, caller::first_user, error::ApiError, jobs::JobRequest, turn};

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"model": "ghost", "input": "Hello"}))]
pub struct ResponseRequest {
    /// The model to use, `ghost` by default. `/v1/models` lists the others.
    model: Option<String>,
    /// A string, or a list of messages, reasoning, calls and their outputs.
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
    /// The client's own tools, whose calls are returned as items, and hosted tools.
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
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    other: Extra,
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
        turn::check_unknown_fields(&self.other)?;
        ApiError::first_invalid([
            (
                "conversation",
                self.conversation.is_some(),
                "names state that a provider keeps; use `previous_response_id`",
            ),
            (
                "prompt",
                self.prompt.is_some(),
                "names a template that a provider keeps; use `instructions`",
            ),
            ("max_output_tokens", self.max_output_tokens == Some(0), "must be at least 1"),
        ])
    }

    /// Converts the rest of the request to a prompt. It takes the declarations out of `tools`.
    pub fn into_prompt(
        self,
        settings: &Settings,
        mut messages: Vec<Message>,
        tools: &mut ClientTools,
        warnings: &mut Vec<String>,
    ) -> Result<Prompt, ApiError> {
        if let Some(instructions) = settings.instructions.as_ref().filter(|it| !it.is_empty()) {
            messages.insert(0, Message::new(Role::System, instructions));
        }
        if messages.is_empty() {
            return Err(ApiError::invalid("input", "`input` must hold at least one message"));
        }
        if self.background == Some(true) {
            warnings
                .push("`background` was left out: the response is sent when it is complete".into());
        }
        let invalid = |param: &str, why: &str| ApiError::invalid(param, format!("`{param}` {why}"));
        let tool_choice = read_tool_choice(&settings.tool_choice, tools, warnings)
            .map_err(|why| invalid("tool_choice", why))?;
        let format = settings.text.format.as_ref().map(read_format).transpose();
        Ok(Prompt {
            messages,
            sampling: Sampling {
                temperature: settings.temperature,
                top_p: settings.top_p,
                reasoning_effort: settings.reasoning.effort.clone(),
                verbosity: settings.text.verbosity.clone(),
                response_format: format.map_err(|why| invalid("text.format", why))?.flatten(),
                passthrough: self.passthrough(settings),
                ..Sampling::default()
            },
            max_tokens: settings.max_output_tokens.map(Into::into),
            tool_choice,
            parallel_tool_calls: Some(settings.parallel_tool_calls).filter(|parallel| !parallel),
            tools: std::mem::take(&mut tools.declarations),
            ..Prompt::default()
        })
    }

    fn passthrough(self, settings: &Settings) -> Option<Passthrough> {
        let mut fields = self.other;
        fields.retain(|name, value| match name.as_str() {
            // These options are about the client's own stream and request.
            "stream_options" | "background_options" => false,
            "truncation" if *value == "disabled" => false,
            _ => !value.is_null(),
        });
        let mut reasoning = settings.reasoning.other.clone();
        reasoning.retain(|_, value| !value.is_null());
        if !reasoning.is_empty() {
            fields.insert("reasoning".into(), reasoning.into());
        }
        // The rest of `include` is about hosted tools, or encrypted reasoning, which stays here.
        if self.include.iter().flatten().any(|what| what.ends_with(".logprobs")) {
            fields.insert("top_logprobs".into(), self.top_logprobs.unwrap_or_default().into());
        } else if let Some(top) = self.top_logprobs.filter(|top| *top > 0) {
            fields.insert("top_logprobs".into(), top.into());
        }
        (!fields.is_empty()).then_some(Passthrough { api: Api::Responses, fields })
    }
}
