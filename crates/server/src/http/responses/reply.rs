//! The response object. Its id, and the id of each of its items, contains the id of its run.

use std::collections::BTreeMap;

use chrono::Utc;
use ghostswarm_protocol::{Extra, RunId};
use ghostswarm_wire::responses::{Body, Item, Status, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::http::turn::Ghost;

const RESPONSE: &str = "resp_";
const REASONING: &str = "rs_";

pub fn run_of(response: &str) -> Option<RunId> {
    response.strip_prefix(RESPONSE).map(Into::into)
}

/// Extracts the run's id from an item's id, which has the form `<kind>_<run>_<index>`.
pub fn run_of_item(item: &str) -> Option<RunId> {
    Some(item.split_once('_')?.1.rsplit_once('_')?.0.into())
}

pub fn is_reasoning(item: &str) -> bool {
    item.starts_with(REASONING)
}

#[derive(Serialize, ToSchema)]
pub struct Response {
    #[serde(skip)]
    pub run: RunId,
    id: String,
    object: &'static str,
    created_at: i64,
    pub completed_at: Option<i64>,
    pub status: Status,
    /// The `code` and `message` of the error, in the last event of a stream that failed.
    pub error: Option<Value>,
    /// Why the response is incomplete. Its `reason` is `max_output_tokens` or `content_filter`.
    pub incomplete_details: Option<Value>,
    pub output: Vec<Item>,
    /// The sum over the whole run.
    pub usage: Option<Usage>,
    #[serde(flatten)]
    settings: Settings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ghost: Option<Ghost>,
}

impl Response {
    pub fn new(run: &RunId, settings: Settings) -> Self {
        Self {
            run: run.clone(),
            id: format!("{RESPONSE}{run}"),
            object: "response",
            created_at: Utc::now().timestamp(),
            completed_at: None,
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            settings,
            ghost: None,
        }
    }

    /// Adds an empty item that is in progress.
    pub fn push(&mut self, body: Body) {
        let id = format!("{}_{}_{}", body.id_prefix(), self.run, self.output.len());
        self.output.push(Item { id, status: Status::InProgress, body });
    }
}

/// The request's settings, which the response repeats.
#[derive(Serialize, ToSchema)]
#[schema(as = ResponseSettings)]
pub struct Settings {
    pub model: String,
    pub instructions: Option<String>,
    pub previous_response_id: Option<String>,
    pub store: bool,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub reasoning: Reasoning,
    pub text: Text,
    pub tools: Vec<Value>,
    pub tool_choice: Value,
    pub parallel_tool_calls: bool,
    pub metadata: BTreeMap<String, String>,
    pub user: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ResponseReasoning)]
pub struct Reasoning {
    pub effort: Option<String>,
    /// Options such as `summary`, which are passed on to the node.
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub other: Extra,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ResponseText)]
pub struct Text {
    /// The output format, of type `text`, `json_object` or `json_schema`.
    pub format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verbosity: Option<String>,
}

impl Default for Text {
    fn default() -> Self {
        Self { format: Some(json!({"type": "text"})), verbosity: None }
    }
}
