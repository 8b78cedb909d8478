//! Prompts and replies, and the input and output of a chat run.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    Api, Artifact, Content, Extra, Files, MemoryOptions, Message, ProviderData, Role, RunId,
    Tokens, ToolCall, ToolDeclaration, Verdict, Verify,
};

/// The client's sampling options, which reach the model unchanged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logit_bias: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verbosity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passthrough: Option<Passthrough>,
}

/// The fields of a client's request that ghostswarm does not interpret, such as `top_k`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Passthrough {
    /// The API of the client's request. A node of that API gets the fields unchanged. A node of
    /// another API gets those that have a counterpart there.
    pub api: Api,
    pub fields: Extra,
}

impl Sampling {
    /// Whether the client asked for JSON.
    pub fn structured(&self) -> bool {
        self.response_format.as_ref().is_some_and(|format| format["type"] != "text")
    }
}

/// The whole input of one model call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    /// The conversation. Unless `is_plain`, it has at most one system message, which comes first.
    pub messages: Vec<Message>,
    pub sampling: Sampling,
    /// The client's own limit on the reply.
    pub max_tokens: Option<Tokens>,
    pub tools: Vec<ToolDeclaration>,
    pub tool_choice: Option<Value>,
    pub parallel_tool_calls: Option<bool>,
    /// Whether this is one of a vote's samples. A sample must be drawn with no seed and a
    /// temperature above 0. Unless it is structured, it should end in a `Final answer:` line.
    #[serde(rename = "ballot")]
    pub is_vote_sample: bool,
    /// Whether to describe `response_format` in the prompt instead of having the server enforce it.
    /// A server that enforces a format often cannot call tools.
    pub format_in_words: bool,
    /// Which replies to this prompt will be verified. Those are requested with their
    /// log-probabilities.
    pub verify: Verify,
    /// Whether to ask for log-probabilities, by which a cascade judges the reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_logprobs: bool,
    /// Whether this is a plain call, whose prompt and reply pass through unchanged.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_plain: bool,
    /// How many replies the client of a plain call wants, if it says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<u32>,
}

impl Prompt {
    /// The temperature of a vote's sample if neither the client nor the node sets one above 0.
    pub const VOTE_TEMPERATURE: f64 = 0.7;

    /// Builds a prompt, joining all system messages into one at the start. Many chat templates
    /// allow only one.
    pub fn of(messages: Vec<Message>) -> Self {
        let mut prompt = Self { messages, ..Self::default() };
        prompt.join_system_messages();
        prompt
    }

    /// Joins all system messages into one at the start, which keeps their last cache mark.
    pub fn join_system_messages(&mut self) {
        let system: Vec<_> =
            self.messages.extract_if(.., |message| message.role == Role::System).collect();
        for message in &system {
            self.instruct(&message.content.text());
        }
        if let Some(joined) = self.messages.first_mut().filter(|it| it.role == Role::System) {
            joined.cache_end =
                system.first().filter(|_| system.len() == 1).and_then(|it| it.cache_end);
            joined.cache_control = system.into_iter().rev().find_map(|it| it.cache_control);
        }
    }

    /// Appends `instructions` to the system message, which is created if there is none.
    pub fn instruct(&mut self, instructions: &str) {
        match self.messages.first_mut() {
            _ if instructions.is_empty() => {}
            Some(Message { role: Role::System, content: Content::Text(text), .. }) => {
                text.push_str("\n\n");
                text.push_str(instructions);
            }
            _ => self.messages.insert(0, Message::new(Role::System, instructions)),
        }
    }

    /// Returns a prompt with the same settings and tools, and other messages.
    pub fn with_messages(&self, messages: Vec<Message>) -> Self {
        Self {
            messages,
            sampling: self.sampling.clone(),
            tools: self.tools.clone(),
            tool_choice: self.tool_choice.clone(),
            ..*self
        }
    }

    pub fn may_call_tools(&self) -> bool {
        !self.tools.is_empty() && self.tool_choice.as_ref().is_none_or(|choice| choice != "none")
    }

    /// Whether `tool_choice` requires a call.
    pub fn must_call_tool(&self) -> bool {
        let requires = |choice: &Value| choice == "required" || choice["function"].is_object();
        !self.tools.is_empty() && self.tool_choice.as_ref().is_some_and(requires)
    }

    /// Whether `tool_choice` leaves only one tool to call, which is how some clients ask for JSON.
    pub fn forces_one_tool(&self) -> bool {
        let names_one = self.tool_choice.as_ref().is_some_and(Value::is_object);
        self.must_call_tool() && (names_one || self.tools.len() == 1)
    }

    /// Whether a reply to the prompt, given its current messages, will be verified.
    pub fn is_verified(&self) -> bool {
        let mut turn = self.messages.iter().rev().take_while(|message| message.role != Role::User);
        match self.verify {
            Verify::Off => false,
            Verify::Tools => turn.any(|message| message.role == Role::Tool),
            Verify::Always => true,
        }
    }

    pub fn has_images(&self) -> bool {
        self.messages.iter().any(|message| message.content.images() > 0)
    }

    /// The text of the newest user message.
    pub fn question(&self) -> Cow<'_, str> {
        let newest = self.messages.iter().rfind(|message| message.role == Role::User);
        newest.map(|message| message.content.text()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Stop,
    Length,
    ToolCalls,
    ContentFilter,
}

/// A model's complete reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// The model's reasoning. It goes to the waiting client, and is never stored.
    #[serde(skip)]
    pub thinking: String,
    pub finish: Finish,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(rename = "extra", default, skip_serializing_if = "ProviderData::is_default")]
    pub provider_data: ProviderData,
    /// The model's reason for declining to answer, if its API reports that apart from the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The mean log-probability of the reply's tokens, if the server reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f64>,
    /// The stop sequence that ended the reply, if the server says which.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_sequence: Option<String>,
    /// The model that wrote the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The node that served the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip)]
    pub details: ReplyDetails,
}

/// What only the client of a plain call can ask for. It is never stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplyDetails {
    /// The `logprobs` object of a choice, in the form of OpenAI's chat completions.
    pub logprobs: Option<Value>,
    /// The choices after the first, if the client asked for several.
    pub other_choices: Vec<Reply>,
}

/// The input of a chat run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChatTurn {
    pub prompt: Prompt,
    /// The node that must answer, or the model whose nodes may.
    pub node: Option<String>,
    /// The node that a plain call tries first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred_node: Option<String>,
    /// Whether this is a client's automatic request for a title, tags or the like. Such a turn
    /// makes one plain call and stores nothing.
    #[serde(rename = "housekeeping")]
    pub is_metadata_request: bool,
    /// The names of the server's tools that the turn may use. `None` allows all of them.
    pub tools: Option<Vec<String>>,
    /// The tools that the turn may not use even if `tools` is `None`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_tools: Vec<String>,
    pub files: Option<Files>,
    /// How the turn uses memory. `None` disables memory and its tools.
    pub memory: Option<MemoryOptions>,
    #[serde(default)]
    pub verify: Verify,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymous: Option<Anonymous>,
}

/// Marks a chat that names no user, and holds how its client identified the conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anonymous {
    /// The client's name for the conversation.
    pub conversation: Option<String>,
    /// The turn that this one continues.
    pub previous: Option<RunId>,
}

/// The result of a chat run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChatOutput {
    pub text: String,
    #[serde(skip)]
    pub thinking: String,
    pub finish_reason: Finish,
    /// Calls of the client's own tools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// The verifier's verdict on the answer, if `agent.verify` applies to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Confidence in the answer, from 0 to 1. It is not calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// The model's reason for declining to answer, if its API reports that apart from the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The stop sequence that ended the reply, if the server says which.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_sequence: Option<String>,
    /// The model that wrote the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip)]
    pub details: ReplyDetails,
}

impl From<Reply> for ChatOutput {
    fn from(reply: Reply) -> Self {
        Self {
            text: reply.text,
            thinking: reply.thinking,
            finish_reason: reply.finish,
            tool_calls: reply.tool_calls,
            refusal: reply.refusal,
            stop_sequence: reply.stop_sequence,
            model: reply.model,
            details: reply.details,
            ..Self::default()
        }
    }
}
