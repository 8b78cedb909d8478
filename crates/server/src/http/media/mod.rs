//! OpenAI's routes for sound and pictures. As in chat, fields that we do not know are ignored, and
//! those that we know and cannot honour are refused. `model` is ignored: a node has its own.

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

/// What a run made, and the start of a response that names the run.
fn opened<T>(Made { id, result }: Made<T>) -> Result<(T, HttpResponseBuilder), ApiError> {
    let mut response = HttpResponse::Ok();
    response.insert_header((RUN_HEADER, id.as_str()));
    Ok((result.map_err(|error| ApiError::from(error).of_run(id))?, response))
}

/// The fields of a struct that a client has set.
fn given(options: &impl Serialize) -> Extra {
    let Value::Object(mut fields) = json!(options) else { return Extra::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn is_none_of(value: Option<&str>, choices: &[&str]) -> bool {
    value.is_some_and(|value| !choices.contains(&value))
}
