//! The implementation of each API.

use ghostswarm_protocol::Api;

use crate::{anthropic, api::ModelApi, chat, gemini, responses};

pub(crate) fn model_api(api: Api) -> &'static dyn ModelApi {
    match api {
        Api::Chat => &chat::ChatCompletions,
        Api::Responses => &responses::Responses,
        Api::Anthropic => &anthropic::Anthropic,
        Api::Gemini => &gemini::Gemini,
    }
}
