//! Anthropic's Messages API.

mod cache;
mod decode;
mod request;
mod schema;
mod thinking;

use ghostswarm_protocol::{
    CacheMarks,
    ports::{ModelError, ModelInfo},
};
use serde_json::Value;

use self::{
    decode::MessageDecoder,
    request::{NO_EARLIER_THINKING, NO_STRICT},
    thinking::{NO_ADAPTIVE, NO_BUDGET},
};
use crate::{
    api::{Call, Decoder, ModelApi, Request},
    cache_marks::{self, NO_CACHE_MARKS},
    dialect::Change,
    error::ErrorResponse,
};

pub(crate) struct Anthropic;

impl ModelApi for Anthropic {
    fn key_header(&self) -> &'static str {
        "x-api-key"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn request(&self, call: &Call<'_>) -> Result<Request, ModelError> {
        request::build(call)
    }

    fn decoder(&self, _call: &Call<'_>) -> Box<dyn Decoder> {
        Box::new(MessageDecoder::default())
    }

    fn counterparts(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("top_k", "top_k"),
            ("service_tier", "service_tier"),
            ("cache_control", "cache_control"),
            ("thinking", ""),
        ]
    }

    fn rewritten_fields(&self) -> &'static [&'static str] {
        &["thinking"]
    }

    fn adapt(&self, error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
        let has_strict = || call.prompt.tools.iter().any(|tool| tool.function()["strict"] == true);
        let refuses = |phrases: &[&str]| error.complains_of(phrases);
        let (name, lasting) = if refuses(&["thinking.type.enabled"]) {
            (NO_BUDGET, true)
        } else if refuses(&["adaptive"]) {
            (NO_ADAPTIVE, true)
        } else if refuses(&[
            "in `thinking` block",
            "in `redacted_thinking` block",
            "`thinking` or `redacted_thinking` blocks",
        ]) {
            (NO_EARLIER_THINKING, false)
        } else if refuses(&["cache_control", "prompt caching"]) {
            // If the client set marks, the fault may lie in those.
            let has_marks = cache_marks::in_prompt(call.prompt) != CacheMarks::None
                || cache_marks::passed(call.prompt).is_some();
            (NO_CACHE_MARKS, !has_marks)
        } else if refuses(&["strict", "schema", "tools.", "grammar"]) && has_strict() {
            (NO_STRICT, false)
        } else {
            return None;
        };
        (!call.has(name)).then_some(Change::Flag { name, lasting })
    }

    fn models_route(&self) -> &'static str {
        "/models?limit=1000"
    }

    fn models(&self, list: &Value) -> Vec<ModelInfo> {
        let info = |model: &Value| {
            let limit = |field: &str| model[field].as_u64().filter(|tokens| *tokens > 0);
            Some(ModelInfo {
                model: model["id"].as_str()?.into(),
                context_tokens: limit("max_input_tokens"),
                max_output_tokens: limit("max_tokens"),
                ..ModelInfo::default()
            })
        };
        list["data"].as_array().into_iter().flatten().filter_map(info).collect()
    }
}
