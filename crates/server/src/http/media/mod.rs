//! OpenAI's audio and image routes. As in chat, unknown fields are ignored, and known fields that
//! the server cannot support are refused. `model` is ignored, because each node has its own.

mod images;
mod speech;
mod subtitles;
mod transcriptions;

use actix_web::{
    HttpResponse, HttpResponseBuilder,
    web::{ServiceConfig, resource},
};
use ghostswarm_agents::runtime::{Made, MediaCaller};
use ghostswarm_protocol::Extra;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{RUN_HEADER, caller::Caller, error::ApiError};

#[derive(OpenApi)]
#[openapi(paths(transcriptions::transcribe, speech::speak, images::generate))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/audio/transcriptions").post(transcriptions::transcribe))
        .service(resource("/v1/audio/speech").post(speech::speak))
        .service(resource("/v1/images/generations").post(images::generate));
}

fn patron(
    caller: &Caller,
    user: Option<String>,
    node: Option<String>,
) -> Result<MediaCaller, ApiError> {
    Ok(MediaCaller { owner: caller.owner(user.as_deref())?, node, trace: caller.trace })
}

/// Returns a media run's output, and a response builder whose header names the run.
fn opened<T>(Made { id, result }: Made<T>) -> Result<(T, HttpResponseBuilder), ApiError> {
    let mut response = HttpResponse::Ok();
    response.insert_header((RUN_HEADER, id.as_str()));
    Ok((result.map_err(|error| ApiError::from(error).of_run(id))?, response))
}

/// Returns the fields of `options` that the client set, leaving out nulls.
fn given(options: &impl Serialize) -> Extra {
    let Value::Object(mut fields) = json!(options) else { return Extra::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn is_none_of(value: Option<&str>, choices: &[&str]) -> bool {
    value.is_some_and(|value| !choices.contains(&value))
}
