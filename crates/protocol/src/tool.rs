//! Tool declarations, tool results, and the approvals that some calls need.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use utoipa::ToSchema;

use crate::RunId;

/// A tool's declaration in OpenAI's format. It is kept as text, so that every prompt gets the same
/// bytes without serialising it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolDeclaration {
    pub name: Arc<str>,
    pub json: Arc<RawValue>,
    /// Whether the client runs the tool. Otherwise this server does.
    #[serde(rename = "clients")]
    pub is_client_tool: bool,
}

impl ToolDeclaration {
    /// Declares a tool that ghostswarm executes, as opposed to one that the client executes.
    pub fn server_tool(name: &str, description: &str, parameters: &Value) -> Self {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        Self {
            is_client_tool: false,
            ..Self::of_client(name, &json!({"type": "function", "function": function}))
        }
    }

    pub fn of_client(name: &str, tool: &Value) -> Self {
        let json = serde_json::value::to_raw_value(tool).expect("a JSON value serialises").into();
        Self { name: name.into(), json, is_client_tool: true }
    }

    /// The `function` object.
    pub fn function(&self) -> Value {
        let mut tool: Value = serde_json::from_str(self.json.get()).unwrap_or_default();
        tool.get_mut("function").map(Value::take).unwrap_or_default()
    }
}

impl PartialEq for ToolDeclaration {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolResult {
    pub ok: bool,
    /// The text that a model is shown.
    pub output: String,
    /// The files that the call made or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// Further fields that are specific to the tool.
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub fields: Map<String, Value>,
}

impl ToolResult {
    pub fn text(output: impl Into<String>) -> Self {
        Self { ok: true, output: output.into(), ..Self::default() }
    }

    pub fn failure(why: impl ToString) -> Self {
        Self { output: why.to_string(), ..Self::default() }
    }

    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.fields.insert(field.into(), json!(value));
        self
    }
}

/// The input of a run in which a client calls one tool directly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DirectCall {
    pub tool: String,
    pub arguments: Value,
}

/// A file that a run made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Artifact {
    pub path: String,
    pub size: u64,
    /// The URL on this server from which to download the file.
    pub url: String,
}

/// A tool call that waits for a person's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub id: String,
    pub run_id: RunId,
    pub user: Option<String>,
    pub tool: String,
    pub arguments: Value,
    pub created_at: DateTime<Utc>,
}

/// A person's answer to an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Consent)]
pub struct ApprovalDecision {
    pub approve: bool,
    /// A note that is passed on to the model.
    #[serde(default)]
    pub note: Option<String>,
}
