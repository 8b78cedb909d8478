//! The messages of a conversation, in a form that belongs to no API.
//!
//! Each API has wire types of its own, which translate to and from these. The serde encoding here
//! is the store's. Conversations are identified by its hash, so a message must keep its encoding.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Content, Extra, ProviderData};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

/// One message. An assistant's has its thinking, its content and its tool calls, in that order. A
/// tool's result is a message of its own, and may hold images and files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub role: Role,
    #[serde(default)]
    pub content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Whether this tool result reports a failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// The client's request to cache the prompt up to the end of this message. Clients move it in
    /// every turn, so it is not stored with the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Object)]
    pub cache_control: Option<Value>,
    /// Where `cache_control` stands, if that is before the end of the content: after this many
    /// bytes of a text, or after this many parts.
    #[serde(skip)]
    pub cache_end: Option<usize>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub provider_data: ProviderData,
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            role,
            content: Content::Text(text.into()),
            name: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            is_error: false,
            cache_control: None,
            cache_end: None,
            provider_data: ProviderData::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    #[default]
    Function,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolCall {
    pub id: String,
    #[serde(rename = "type", default)]
    pub kind: ToolKind,
    pub function: FunctionCall,
    /// Fields that the provider added to the call. Their origin is the message's.
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub extra: Extra,
}

impl ToolCall {
    pub fn fresh_id() -> String {
        format!(
            "call_{}",
            std::iter::repeat_with(fastrand::alphanumeric).take(24).collect::<String>()
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FunctionCall {
    pub name: String,
    /// The arguments, as JSON text.
    pub arguments: String,
}
