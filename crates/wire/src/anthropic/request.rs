//! The body of a request to `/v1/messages`.

use ghostswarm_protocol::{Extra, Tokens};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::block::{Block, blocks};

/// A request in Anthropic's format. Fields that are not listed are passed on to the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"model": "ghost", "max_tokens": 1024, "messages": [{"role": "user", "content": "Hello"}]}))]
pub struct MessagesRequest {
    /// The model to use, `ghost` by default. `/v1/models` lists the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub max_tokens: Option<Tokens>,
    /// A string, or a list of text blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "blocks")]
    #[schema(value_type = Value)]
    pub system: Vec<Block>,
    pub messages: Vec<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_sequences: Option<Vec<String>>,
    /// The client's own tools, whose calls are returned as `tool_use` blocks, and hosted tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    pub tools: Option<Vec<Tool>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub tool_choice: Option<ToolChoice>,
    /// Unless this is left out or of type `disabled`, the reply has `thinking` blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub thinking: Option<ThinkingConfig>,
    /// `format` holds a JSON schema for the reply, and `effort` says how much to think.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub output_config: Option<OutputConfig>,
    /// `user_id` names the end user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    /// ghostswarm's own options, as in a chat completion.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub ghost: Option<Value>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub other: Extra,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = MessagesTurn)]
pub struct Turn {
    pub role: TurnRole,
    /// A string, or a list of content blocks.
    #[serde(deserialize_with = "blocks")]
    #[schema(value_type = Value)]
    pub content: Vec<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MessagesRole)]
pub enum TurnRole {
    User,
    Assistant,
    System,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// Left out or `custom` for a tool that the client defines. Anthropic's own tools have a name
    /// and a date, such as `web_search_20250305`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(default)]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strict: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_control: Option<Value>,
    #[serde(flatten)]
    pub other: Extra,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolChoice {
    #[serde(flatten)]
    pub mode: ToolMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_parallel_tool_use: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToolMode {
    Auto,
    Any,
    Tool { name: String },
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThinkingConfig {
    /// `enabled`, which needs `budget_tokens`, or `adaptive` or `disabled`.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_tokens: Option<Tokens>,
    #[serde(flatten)]
    pub other: Extra,
}

impl ThinkingConfig {
    pub fn is_on(&self) -> bool {
        self.kind != "disabled"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Value>,
    #[serde(flatten)]
    pub other: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub user_id: Option<String>,
}

impl Metadata {
    /// Returns a lasting name for the user of Claude Code, whose `user_id` also names the session.
    /// The name is that of the account, or of the installation if nobody is signed in.
    pub fn claude_code_user(&self) -> Option<String> {
        let id = self.user_id.as_deref()?;
        let fields: Value = serde_json::from_str(id).unwrap_or_default();
        let (device, account) = if fields["session_id"].is_string() {
            (fields["device_id"].as_str()?, fields["account_uuid"].as_str().unwrap_or_default())
        } else {
            // Older versions send `user_DEVICE_account_ACCOUNT_session_SESSION`.
            id.strip_prefix("user_")?.split_once("_session_")?.0.split_once("_account_")?
        };
        let name = [account, device].into_iter().find(|name| !name.is_empty())?;
        Some(format!("claude-code-{name}"))
    }
}

/// The thinking budget that stands for each `reasoning_effort`, in rising order.
const BUDGETS: [(&str, Tokens); 6] = [
    ("minimal", 1024),
    ("low", 2048),
    ("medium", 8192),
    ("high", 16_384),
    ("xhigh", 24_576),
    ("max", 24_576),
];

/// Returns the thinking budget for a `reasoning_effort`, or `None` for an unknown one.
pub fn budget_of_effort(effort: &str) -> Option<Tokens> {
    BUDGETS.iter().find(|(name, _)| *name == effort).map(|(_, budget)| *budget)
}

/// Returns the `reasoning_effort` for a thinking budget, among the three that all servers know.
pub(super) fn effort_of_budget(budget: Tokens) -> &'static str {
    let common = BUDGETS[1..4].iter().rfind(|(_, least)| budget >= *least);
    common.map_or("low", |(name, _)| name)
}
