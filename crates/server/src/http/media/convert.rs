//! Conversions between the media routes' requests and responses and the runtime's types.

use actix_web::{HttpResponse, HttpResponseBuilder};
use ghostswarm_agents::runtime::{MediaCaller, MediaResult};
use ghostswarm_protocol::Extra;
use serde::Serialize;
use serde_json::{Value, json};

use crate::http::{caller::Caller, error::ApiError, headers::RUN_HEADER};

pub fn media_caller(
    caller: &Caller,
    user: Option<String>,
    node: Option<String>,
) -> Result<MediaCaller, ApiError> {
    Ok(MediaCaller { owner: caller.owner(user.as_deref())?, node, trace: caller.trace })
}

/// Returns a media run's output, and a response builder whose header names the run.
pub fn into_response<T>(
    MediaResult { id, result }: MediaResult<T>,
) -> Result<(T, HttpResponseBuilder), ApiError> {
    let mut response = HttpResponse::Ok();
    response.insert_header((RUN_HEADER, id.as_str()));
    Ok((result.map_err(|error| ApiError::from(error).of_run(id))?, response))
}

/// Returns the fields of `options` that the client set, leaving out nulls.
pub fn set_fields(options: &impl Serialize) -> Extra {
    let Value::Object(mut fields) = json!(options) else { return Extra::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

pub fn is_none_of(value: Option<&str>, choices: &[&str]) -> bool {
    value.is_some_and(|value| !choices.contains(&value))
}
