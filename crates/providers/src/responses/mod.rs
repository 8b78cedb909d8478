//! OpenAI's Responses API. Nothing is stored at the provider: every call sends the whole
//! conversation, with the model's thinking in the encrypted form that the provider gave it.

mod decoder;
mod request;

use ghostswarm_protocol::{Tokens, ports::ModelError};

use self::{decoder::ResponseDecoder, request::NO_ITEMS};
use crate::{
    api::{Call, Decoder, ModelApi, Request},
    dialect::Change,
    error::ErrorResponse,
};

/// An error with one of these words refuses thinking, or an item's id, that was sent back.
const ITEM_PHRASES: [&str; 7] = [
    "invalid_encrypted_content",
    "encrypted content",
    "encrypted_content",
    "of type 'reasoning'",
    "'reasoning' item",
    "item with id",
    "].id'",
];

pub(crate) struct Responses;

impl ModelApi for Responses {
    fn min_output_tokens(&self) -> Tokens {
        16
    }

    fn request(&self, call: &Call<'_>) -> Result<Request, ModelError> {
        Ok(request::build(call))
    }

    fn decoder(&self, _call: &Call<'_>) -> Box<dyn Decoder> {
        Box::<ResponseDecoder>::default()
    }

    fn counterparts(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("service_tier", "service_tier"),
            ("prompt_cache_key", "prompt_cache_key"),
            ("prompt_cache_options", "prompt_cache_options"),
            ("prompt_cache_retention", "prompt_cache_retention"),
            ("moderation", "moderation"),
            ("metadata", "metadata"),
            ("top_logprobs", "top_logprobs"),
            ("logprobs", ""),
            // The Messages route has also read these two as the reasoning effort.
            ("thinking", ""),
            ("output_config", ""),
        ]
    }

    fn adapt(&self, error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
        let has_items = call.prompt.messages.iter().any(|turn| !turn.provider_data.is_default());
        let is_refused = has_items && ITEM_PHRASES.iter().any(|phrase| error.mentions(phrase));
        // The thinking may be from another account or too old, which says nothing about the node.
        (is_refused && !call.has(NO_ITEMS))
            .then_some(Change::Flag { name: NO_ITEMS, lasting: false })
    }
}
