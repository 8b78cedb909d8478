//! Decides how a `response_format` is sent to a server: as a parameter, described in the prompt, or
//! both.

use std::hash::{DefaultHasher, Hash, Hasher};

use ghostswarm_protocol::Prompt;
use serde_json::{Value, json};

use super::error_response::ErrorResponse;

/// An error that holds one of these words is about the response format.
const FORMAT_PHRASES: [&str; 10] = [
    "response_format",
    "response format",
    "response mime",
    "json_schema",
    "json_object",
    "json schema",
    "json mode",
    "structured output",
    "guided",
    "grammar",
];
/// These words mean that the server accepts schemas, but not this one.
const SCHEMA_PHRASES: [&str; 6] =
    ["invalid schema", "json_schema.", "conversion", "grammar", "keyword", "features"];
/// These words mean that the server accepts a format, but not together with tools.
const TOOL_PHRASES: [&str; 2] = ["tools", "function calling"];
/// These words mean that the messages must ask for JSON too, as OpenAI requires.
const ASK_FOR_JSON_PHRASES: [&str; 2] = ["the word 'json'", "the word \"json\""];

/// What a server's errors and replies have shown about its support for response formats.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Formats {
    no_json_schema: bool,
    no_json_object: bool,
    none_with_tools: bool,
    /// The hash of the last format that the server refused. One client's schema says nothing about
    /// another's, but the rows of a batch share a schema and should not each be refused.
    refused: Option<u64>,
    /// Whether the server accepts the parameter, but needs the format described in the prompt too.
    pub wants_description: bool,
    /// Whether to send `json_object` as a schema. llama.cpp accepts `json_object`, but ignores it.
    pub needs_schema: bool,
}

impl Formats {
    /// Returns the `response_format` parameter to send, if any.
    pub fn native(self, prompt: &Prompt) -> Option<Value> {
        let mut format = self.as_parameter(prompt)?.clone();
        if format["json_schema"].is_null() && self.is_schema(&format) {
            let schema = format["schema"].take();
            let schema = if schema.is_null() { json!({"type": "object"}) } else { schema };
            format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
        }
        if let Some(Value::Object(schema)) = format.get_mut("json_schema") {
            schema.entry("name").or_insert_with(|| "reply".into());
        }
        Some(format)
    }

    pub fn needs_description(self, prompt: &Prompt) -> bool {
        prompt.sampling.structured()
            && (self.wants_description || self.as_parameter(prompt).is_none())
    }

    /// Changes how the format is sent, if `rejection` objects to it.
    pub fn adapt(&mut self, rejection: &ErrorResponse, prompt: &Prompt) {
        let Some(format) =
            self.as_parameter(prompt).filter(|_| rejection.complains_of(&FORMAT_PHRASES))
        else {
            return;
        };
        if !self.wants_description && rejection.complains_of(&ASK_FOR_JSON_PHRASES) {
            self.wants_description = true;
        } else if !prompt.tools.is_empty() && rejection.complains_of(&TOOL_PHRASES) {
            self.none_with_tools = true;
        } else if rejection.complains_of(&SCHEMA_PHRASES) {
            self.refused = Some(hash(format));
        } else if self.is_schema(format) {
            self.no_json_schema = true;
        } else {
            self.no_json_object = true;
        }
    }

    /// Whether the format is sent as `json_schema`.
    fn is_schema(self, format: &Value) -> bool {
        self.needs_schema || format["type"] == "json_schema" || !format["schema"].is_null()
    }

    /// Returns the prompt's format, unless the server is known to refuse it as a parameter.
    fn as_parameter(self, prompt: &Prompt) -> Option<&Value> {
        let sampling = &prompt.sampling;
        let format = sampling.response_format.as_ref().filter(|_| sampling.structured())?;
        let is_refused =
            if self.is_schema(format) { self.no_json_schema } else { self.no_json_object };
        let is_left_out = is_refused
            || prompt.format_in_words
            || (self.none_with_tools && !prompt.tools.is_empty())
            || self.refused.is_some_and(|refused| refused == hash(format));
        (!is_left_out).then_some(format)
    }
}

fn hash(format: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    format.to_string().hash(&mut hasher);
    hasher.finish()
}
