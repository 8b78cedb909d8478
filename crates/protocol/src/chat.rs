//! Prompts and replies, and the input and output of a chat run.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    Artifact, Content, Declaration, Extra, Files, Message, Remembering, Role, RunId, Tokens,
    ToolCall, Verdict, Verify,
};

/// A client's choices, which reach the model unchanged.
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
}

impl Sampling {
    /// Whether the client asked for JSON.
    pub fn structured(&self) -> bool {
        self.response_format
            .as_ref()
            .is_some_and(|format| format["type"] != "text")
    }
}

/// Everything that is asked of a model in one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    /// At most one system message, and only first.
    pub messages: Vec<Message>,
    pub sampling: Sampling,
    /// The client's own limit on the reply.
    pub max_tokens: Option<Tokens>,
    pub tools: Vec<Declaration>,
    pub tool_choice: Option<Value>,
    pub parallel_tool_calls: Option<bool>,
    /// One of many draws of a vote: it must be sampled with no seed and above temperature 0,
    /// and, unless it is structured, should end in a `Final answer:` line.
    pub ballot: bool,
    /// Its `response_format` is to be described, not enforced: a server that holds a reply to a
    /// format often cannot call tools.
    pub format_in_words: bool,
    /// Which replies to it will be verified. Those are asked for with their log-probabilities.
    pub verify: Verify,
}

impl Prompt {
    /// The temperature of a ballot for which neither the client nor the node names one above 0.
    pub const BALLOT_TEMPERATURE: f64 = 0.7;

    /// Many chat templates allow one system message only, so all are joined into a first one.
    pub fn of(messages: Vec<Message>) -> Self {
        let (system, messages): (Vec<_>, _) = messages
            .into_iter()
            .partition(|message| message.role == Role::System);
        let mut prompt = Self {
            messages,
            ..Self::default()
        };
        for message in system {
            prompt.instruct(&message.content.text());
        }
        prompt
    }

    /// Adds to the end of the system message.
    pub fn instruct(&mut self, instructions: &str) {
        match self.messages.first_mut() {
            _ if instructions.is_empty() => {}
            Some(Message {
                role: Role::System,
                content: Content::Text(text),
                ..
            }) => {
                text.push_str("\n\n");
                text.push_str(instructions);
            }
            _ => self
                .messages
                .insert(0, Message::new(Role::System, instructions)),
        }
    }

    /// The same settings and tools, with other messages.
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
        !self.tools.is_empty()
            && self
                .tool_choice
                .as_ref()
                .is_none_or(|choice| choice != "none")
    }

    /// Whether an answer to it, as it stands, will be verified.
    pub fn is_verified(&self) -> bool {
        let mut turn = self
            .messages
            .iter()
            .rev()
            .take_while(|message| message.role != Role::User);
        match self.verify {
            Verify::Off => false,
            Verify::Tools => turn.any(|message| message.role == Role::Tool),
            Verify::Always => true,
        }
    }

    pub fn has_images(&self) -> bool {
        self.messages
            .iter()
            .any(|message| message.content.images() > 0)
    }

    /// The text of the newest user message.
    pub fn question(&self) -> Cow<'_, str> {
        let newest = self
            .messages
            .iter()
            .rfind(|message| message.role == Role::User);
        newest
            .map(|message| message.content.text())
            .unwrap_or_default()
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

/// A model's whole reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// For the client that is waiting; never stored.
    #[serde(skip)]
    pub thinking: String,
    pub finish: Finish,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
    /// The mean log-probability of its tokens, if the server gave them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f64>,
}

/// The work of a chat run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChatTurn {
    pub prompt: Prompt,
    pub node: Option<String>,
    /// A client's request for a title, tags or the like: one plain call, of which nothing is kept.
    pub housekeeping: bool,
    /// The names of the server's tools that it may use. `None` is all of them.
    pub tools: Option<Vec<String>>,
    pub files: Option<Files>,
    /// `None` leaves memory and its tools out.
    pub memory: Option<Remembering>,
    #[serde(default)]
    pub verify: Verify,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymous: Option<Anonymous>,
}

/// Marks a chat that names no user, and holds what its client said of its conversation.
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
    /// What the verifier made of the answer, if `agent.verify` covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// From 0 to 1, and not calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
}
