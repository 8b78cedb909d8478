//! Decides how a `response_format` is sent to a server: as a parameter, described in the prompt, or
//! both.

use std::hash::{DefaultHasher, Hash, Hasher};

use ghostswarm_protocol::{Prompt, structured::Format};
use serde_json::{Value, json};

use crate::{
    dialect::{Change, Dialect},
    error::ErrorResponse,
};

/// An error that holds one of these words is about the response format.
const FORMAT_PHRASES: [&str; 19] = [
    "text.format",
    "output_config.format",
    "output_format",
    "output format",
    "response_schema",
    "responseschema",
    "responsejsonschema",
    "response_mime_type",
    "responsemimetype",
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
const SCHEMA_PHRASES: [&str; 23] = [
    "format.schema",
    "response_schema.",
    "properties",
    "too complex",
    "$ref",
    "invalid schema",
    "json_schema.",
    "conversion",
    "grammar",
    "keyword",
    "features",
    "pattern",
    "regex",
    "nest",
    "recursi",
    "anyof",
    "oneof",
    "allof",
    "'required'",
    "enum value",
    "too many",
    "too large",
    "too long",
];
/// These words mean that the server accepts a format, but not together with tools.
const TOOL_PHRASES: [&str; 2] = ["tools", "function calling"];
/// These words mean that the messages must ask for JSON too, as OpenAI requires.
const ASK_FOR_JSON_PHRASES: [&str; 2] = ["the word 'json'", "the word \"json\""];

const NO_JSON_SCHEMA: &str = "no_json_schema";
const NO_JSON_OBJECT: &str = "no_json_object";
const NO_FORMAT_WITH_TOOLS: &str = "no_format_with_tools";
/// The server accepts the parameter, but needs the format described in the prompt too.
pub(crate) const WANTS_DESCRIPTION: &str = "wants_format_described";
/// `json_object` is sent as a schema. llama.cpp accepts `json_object`, but ignores it.
pub(crate) const NEEDS_SCHEMA: &str = "needs_schema";

/// Returns the `response_format` for the server to enforce, if any.
pub(crate) fn parameter(dialect: &Dialect, prompt: &Prompt) -> Option<Value> {
    let mut format = accepted(dialect, prompt)?.clone();
    if format["json_schema"].is_null() && is_schema(dialect, &format) {
        let schema = format.get("schema").filter(|schema| !schema.is_null());
        let schema = schema.cloned().unwrap_or_else(|| json!({"type": "object"}));
        format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    }
    if let Some(Value::Object(schema)) = format.get_mut("json_schema") {
        schema.entry("name").or_insert_with(|| "reply".into());
    }
    Some(format)
}

pub(crate) fn needs_description(dialect: &Dialect, prompt: &Prompt) -> bool {
    let is_wanted = dialect.has(WANTS_DESCRIPTION) && !prompt.is_plain;
    prompt.sampling.structured() && (is_wanted || accepted(dialect, prompt).is_none())
}

/// Returns another way to send the format, if `error` objects to it.
pub(crate) fn adapt(error: &ErrorResponse, dialect: &Dialect, prompt: &Prompt) -> Option<Change> {
    let format = accepted(dialect, prompt).filter(|_| error.complains_of(&FORMAT_PHRASES))?;
    Some(if !dialect.has(WANTS_DESCRIPTION) && error.complains_of(&ASK_FOR_JSON_PHRASES) {
        if prompt.is_plain {
            return None;
        }
        Change::lasting(WANTS_DESCRIPTION)
    } else if !prompt.tools.is_empty() && error.complains_of(&TOOL_PHRASES) {
        Change::lasting(NO_FORMAT_WITH_TOOLS)
    } else if error.complains_of(&SCHEMA_PHRASES) {
        Change::WithoutFormat(hash(format))
    } else {
        Change::lasting(if is_schema(dialect, format) { NO_JSON_SCHEMA } else { NO_JSON_OBJECT })
    })
}

/// Whether a complete answer does not have the format that the prompt asked for.
pub(crate) async fn is_ignored(prompt: &Prompt, text: &str) -> bool {
    let answer = text.rsplit("</think>").next().unwrap_or_default();
    match Format::of(&prompt.sampling).await {
        Ok(Some(format)) => format.read(answer, false).await.is_err(),
        _ => false,
    }
}

/// Whether the format is sent as `json_schema`.
fn is_schema(dialect: &Dialect, format: &Value) -> bool {
    dialect.has(NEEDS_SCHEMA) || format["type"] == "json_schema" || !format["schema"].is_null()
}

/// Returns the prompt's format, unless the server is known to refuse it as a parameter.
fn accepted<'a>(dialect: &Dialect, prompt: &'a Prompt) -> Option<&'a Value> {
    let sampling = &prompt.sampling;
    let format = sampling.response_format.as_ref().filter(|_| sampling.structured())?;
    let kind_refused = if is_schema(dialect, format) { NO_JSON_SCHEMA } else { NO_JSON_OBJECT };
    let is_left_out = dialect.has(kind_refused)
        || prompt.format_in_words
        || (dialect.has(NO_FORMAT_WITH_TOOLS) && !prompt.tools.is_empty())
        || dialect.includes(&Change::WithoutFormat(hash(format)));
    (!is_left_out).then_some(format)
}

fn hash(format: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    format.hash(&mut hasher);
    hasher.finish()
}
