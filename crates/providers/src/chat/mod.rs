//! OpenAI's chat completions, which most servers speak.

mod choice;
mod decoder;
mod request;

use ghostswarm_protocol::ports::ModelError;

use self::decoder::ChatDecoder;
use crate::{
    api::{Call, Decoder, ModelApi, Request},
    dialect::Change,
    error::ErrorResponse,
};

pub(crate) struct ChatCompletions;

impl ModelApi for ChatCompletions {
    fn request(&self, call: &Call<'_>) -> Result<Request, ModelError> {
        Ok(request::build(call))
    }

    fn decoder(&self, call: &Call<'_>) -> Box<dyn Decoder> {
        Box::new(ChatDecoder::new(call.prompt.choices.unwrap_or(1), call.prompt.is_plain))
    }

    fn counterparts(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("top_k", "top_k"),
            ("min_p", "min_p"),
            ("chat_template_kwargs", "chat_template_kwargs"),
            ("service_tier", "service_tier"),
            ("prompt_cache_key", "prompt_cache_key"),
            ("prompt_cache_retention", "prompt_cache_retention"),
            ("cache_control", "cache_control"),
            ("top_logprobs", "top_logprobs"),
            // The routes have put what these ask for into `reasoning_effort`.
            ("reasoning", ""),
            ("thinking", ""),
            ("output_config", ""),
        ]
    }

    fn adapt(&self, error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
        request::adapt(error, call)
    }
}
