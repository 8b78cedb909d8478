//! OpenAI's audio and image routes. As in chat, unknown fields are ignored, and known fields that
//! the server cannot support are refused. `model` is ignored, because each node has its own.

mod convert;
mod images;
mod speech;
mod subtitles;
mod transcriptions;

use actix_web::web::{ServiceConfig, resource};
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(paths(transcriptions::transcribe, speech::speak, images::generate))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/audio/transcriptions").post(transcriptions::transcribe))
        .service(resource("/v1/audio/speech").post(speech::speak))
        .service(resource("/v1/images/generations").post(images::generate));
}
