//! Gemini's own API, `generateContent`.

mod contents;
mod decode;
mod request;

use ghostswarm_protocol::ports::{ModelError, ModelInfo};
use serde_json::Value;

use self::{
    decode::ResponseDecoder,
    request::{NO_LEVEL, NO_PENALTIES, NO_THINKING, NO_THINKING_LIMIT},
};
use crate::{
    api::{Call, Decoder, ModelApi, Request},
    dialect::Change,
    error::ErrorResponse,
};

const NOT_A_THINKING_MODEL: [&str; 4] =
    ["thinking is not", "support thinking", "include_thoughts", "\"thinkingconfig\""];

pub(crate) struct Gemini;

impl ModelApi for Gemini {
    fn key_header(&self) -> &'static str {
        "x-goog-api-key"
    }

    fn request(&self, call: &Call<'_>) -> Result<Request, ModelError> {
        request::build(call)
    }

    fn decoder(&self, _call: &Call<'_>) -> Box<dyn Decoder> {
        Box::new(ResponseDecoder::default())
    }

    fn counterparts(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("top_k", "generationConfig.topK"),
            ("safety_settings", "safetySettings"),
            ("safetySettings", "safetySettings"),
            ("thinking", ""),
            ("output_config", ""),
        ]
    }

    fn adapt(&self, error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
        let (name, lasting) = if error.complains_of(&["penalty is not enabled"]) {
            (NO_PENALTIES, true)
        } else if error.complains_of(&["thinking level", "thinking_level", "thinkinglevel"]) {
            // The node may lack only the level that this client asked for.
            (NO_LEVEL, false)
        } else if error.complains_of(&["thinking budget", "thinking_budget", "thinking mode"]) {
            (NO_THINKING_LIMIT, false)
        } else if error.complains_of(&NOT_A_THINKING_MODEL) {
            (NO_THINKING, true)
        } else {
            return None;
        };
        (!call.has(name)).then_some(Change::Flag { name, lasting })
    }

    fn models_route(&self) -> &'static str {
        "/models?pageSize=1000"
    }

    fn models(&self, list: &Value) -> Vec<ModelInfo> {
        let chats = |model: &&Value| {
            let methods = model["supportedGenerationMethods"].as_array();
            methods.is_none_or(|methods| methods.iter().any(|it| it == "generateContent"))
        };
        let info = |model: &Value| {
            let limit = |field: &str| model[field].as_u64().filter(|tokens| *tokens > 0);
            Some(ModelInfo {
                model: model["name"].as_str()?.trim_start_matches("models/").into(),
                context_tokens: limit("inputTokenLimit"),
                max_output_tokens: limit("outputTokenLimit"),
                ..ModelInfo::default()
            })
        };
        list["models"].as_array().into_iter().flatten().filter(chats).filter_map(info).collect()
    }
}
