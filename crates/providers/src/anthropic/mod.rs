//! Anthropic's Messages API.

mod cache;
mod decode;
mod request;
mod schema;
mod thinking;

use ghostswarm_protocol::ports::{ModelError, ModelInfo};
use serde_json::Value;

use self::{
    decode::MessageDecoder,
    request::{NO_CACHE_MARKS, NO_EARLIER_THINKING, NO_STRICT},
    thinking::{NO_ADAPTIVE, NO_BUDGET},
};
use crate::{
    api::{Call, Decoder, ModelApi, Request},
    dialect::Change,
    error::ErrorResponse,
};

pub(crate) struct Anthropic;

fn has_client_marks(call: &Call<'_>) -> bool {
    call.prompt.messages.iter().any(|message| message.cache_control.is_some())
        || call.prompt.tools.iter().any(|tool| tool.json.get().contains("\"cache_control\":"))
        || call
            .sampling
            .passthrough
            .as_ref()
            .is_some_and(|it| it.fields.contains_key("cache_control"))
}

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
            (NO_CACHE_MARKS, !has_client_marks(call))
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
