//! How a server is told of a `response_format`: as a parameter, in words, or both.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
};

use futures_util::{StreamExt, stream};
use ghostswarm_protocol::{
    Delta, Finish, Prompt, lock,
    ports::{Ending, Piece, Pieces},
    structured::Format,
};
use serde_json::{Value, json};

use super::{refusal::Refusal, request::Dialect};

const FORMAT_SIGNS: [&str; 10] = [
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
/// With these, the server takes schemas, but not this one.
const SCHEMA_SIGNS: [&str; 6] =
    ["invalid schema", "json_schema.", "conversion", "grammar", "keyword", "features"];
/// With these, it takes a format, but not beside tools.
const TOOL_SIGNS: [&str; 2] = ["tools", "function calling"];
/// OpenAI wants the messages to ask for JSON too.
const WORD_SIGNS: [&str; 2] = ["the word 'json'", "the word \"json\""];

/// What a server has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Formats {
    no_json_schema: bool,
    no_json_object: bool,
    none_with_tools: bool,
    /// The hash of the last one that it would not take. One client's schema teaches nothing of
    /// another's, but the rows of a batch should not each be refused.
    refused: Option<u64>,
    /// It takes the parameter, but that is not enough.
    wants_words: bool,
    /// llama.cpp takes `json_object`, and ignores it.
    pub needs_schema: bool,
}

impl Formats {
    /// The parameter to send.
    pub fn native(self, prompt: &Prompt) -> Option<Value> {
        let mut format = self.taken(prompt)?.clone();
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

    pub fn needs_words(self, prompt: &Prompt) -> bool {
        prompt.sampling.structured() && (self.wants_words || self.taken(prompt).is_none())
    }

    pub fn mend(&mut self, refusal: &Refusal, prompt: &Prompt) {
        let Some(format) = self.taken(prompt).filter(|_| refusal.objects_with(&FORMAT_SIGNS))
        else {
            return;
        };
        if !self.wants_words && refusal.objects_with(&WORD_SIGNS) {
            self.wants_words = true;
        } else if !prompt.tools.is_empty() && refusal.objects_with(&TOOL_SIGNS) {
            self.none_with_tools = true;
        } else if refusal.objects_with(&SCHEMA_SIGNS) {
            self.refused = Some(hash(format));
        } else if self.is_schema(format) {
            self.no_json_schema = true;
        } else {
            self.no_json_object = true;
        }
    }

    /// Whether it is sent as `json_schema`.
    fn is_schema(self, format: &Value) -> bool {
        self.needs_schema || format["type"] == "json_schema" || !format["schema"].is_null()
    }

    fn taken(self, prompt: &Prompt) -> Option<&Value> {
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

/// The same pieces. If they make a reply that ignores the parameter, later calls have words too.
pub(super) fn watched<'a>(
    pieces: Pieces<'a>,
    prompt: &'a Prompt,
    dialect: &'a Mutex<Dialect>,
) -> Pieces<'a> {
    if !prompt.sampling.structured() || lock(dialect).formats.needs_words(prompt) {
        return pieces;
    }
    let watch = move |(mut pieces, mut text): (Pieces<'a>, String)| async move {
        let piece = pieces.next().await?;
        match &piece {
            Ok(Piece::Delta(Delta::Text(more))) => text += more,
            Ok(Piece::End(Ending { finish: Finish::Stop, tool_calls, .. }))
                if tool_calls.is_empty() =>
            {
                let answer = text.rsplit("</think>").next().unwrap_or_default();
                if let Ok(Some(format)) = Format::of(&prompt.sampling).await
                    && format.read(answer, false).await.is_err()
                {
                    lock(dialect).formats.wants_words = true;
                }
            }
            _ => {}
        }
        Some((piece, (pieces, text)))
    };
    stream::unfold((pieces, String::new()), watch).boxed_local()
}
