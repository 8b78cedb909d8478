//! Reading request bodies. Their size is bounded, and they are parsed as JSON whatever their
//! content type says.

mod capacity;
mod shape;

use std::time::Duration;

use actix_web::{
    HttpMessage, HttpRequest,
    http::{StatusCode, header},
    web::Payload,
};
use encoding_rs::Encoding;
use futures_util::StreamExt;
use ghostswarm_protocol::{excerpt, text, to_json};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Map, Value};
use tokio::time::timeout;

pub use self::{
    capacity::{UNFINISHED, keep_reservation},
    shape::Shape,
};
use super::{caller::Caller, error::ApiError};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Serving a request may hold this many copies of its text and of its parsed tree at once.
const TEXT_COPIES: usize = 8;
const TREE_COPIES: usize = 2;

pub async fn json<T: DeserializeOwned>(
    caller: &Caller,
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, ApiError> {
    parse(&read(caller, request, payload).await?)
}

/// Reads a JSON body, sets the caller's end user from its `user` field, and returns the body
/// without that field.
pub async fn for_user(
    caller: &mut Caller,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Vec<u8>, ApiError> {
    let mut fields: Map<String, Value> = json(caller, request, payload).await?;
    let user = serde_json::from_value(fields.shift_remove("user").unwrap_or_default());
    caller.set_user(user.map_err(|_| ApiError::invalid("user", "`user` must be a string"))?);
    Ok(to_json(&fields).into_bytes())
}

/// Reads the body of a request whose fields are all optional. An empty body counts as `{}`.
pub async fn read_or_empty(
    caller: &Caller,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Vec<u8>, ApiError> {
    read(caller, request, payload)
        .await
        .map(|body| if body.trim_ascii().is_empty() { b"{}".into() } else { body })
}

/// Reads a whole body. A large one first waits until the server has the memory to serve it.
pub async fn read(
    caller: &Caller,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Vec<u8>, ApiError> {
    let (limit, mut body) = (caller.current.settings.max_body, Vec::new());
    let declared = declared_length(request);
    let (mut receiving, mut has_reserved) = (Ok(None), false);
    let keep = async |chunk: &[u8]| {
        if !has_reserved && body.len() + chunk.len() > capacity::SMALL {
            let expected = declared.unwrap_or(limit);
            (receiving, has_reserved) = (capacity::RECEIVING.reserve(expected).await, true);
            let rest = declared.filter(|_| receiving.is_ok()).unwrap_or(0);
            body.reserve_exact(rest.saturating_sub(body.len()));
        }
        // A refused body is still read to its end, or its client might never see the refusal.
        if receiving.is_ok() {
            body.extend_from_slice(chunk);
        }
        Ok(())
    };
    stream(request, payload, (limit, "`server.max_body`"), keep).await?;
    let _receiving = receiving?;
    reserve(request, cost(&body)).await.map(|()| body)
}

/// Estimates how much memory it takes to serve a body.
fn cost(body: &[u8]) -> usize {
    let shape = match body.trim_ascii_start() {
        [b'{', ..] => Shape::measure(body),
        // These are the first bytes of byte order marks.
        [0xef | 0xfe, ..] | [0xff, 0xfe, ..] => Shape::largest(body.len()),
        _ => Shape::default(),
    };
    // JSON that exceeds the shape limits is never parsed, so its tree costs nothing.
    let tree = shape.check().map_or(0, |()| shape.tree_bytes());
    TEXT_COPIES * body.len() + TREE_COPIES * tree
}

/// Reserves `bytes` of the server's memory until the response has been sent.
pub async fn reserve(request: &HttpRequest, bytes: usize) -> Result<(), ApiError> {
    if let Some(reservation) = capacity::SERVING.reserve(bytes).await? {
        request.extensions_mut().insert(reservation);
    }
    Ok(())
}

fn declared_length(request: &HttpRequest) -> Option<usize> {
    request.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Passes a body to `take` chunk by chunk. `source` names the origin of the size limit, for the
/// error message.
pub async fn stream(
    request: &HttpRequest,
    mut payload: Payload,
    (limit, source): (usize, &str),
    mut take: impl AsyncFnMut(&[u8]) -> Result<(), ApiError>,
) -> Result<(), ApiError> {
    let too_large = || {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("the body is over the limit of {limit} bytes ({source})"),
        )
    };
    if declared_length(request).is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let stalled = |_| {
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body stopped arriving")
    };
    let mut length = 0;
    while let Some(chunk) = timeout(IDLE_TIMEOUT, payload.next()).await.map_err(stalled)? {
        let chunk =
            chunk.map_err(|error| not_json(format!("the body did not arrive whole: {error}")))?;
        length += chunk.len();
        if length > limit {
            return Err(too_large());
        }
        take(&chunk).await?;
    }
    Ok(())
}

/// Parses a JSON object. The error names the invalid field.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    if body.starts_with(b"{") {
        Shape::measure(body).check()?;
        if let Ok(value) = serde_json::from_slice(body) {
            return Ok(value);
        }
    }
    let text = text::decode(body, None).map_err(|error| not_json(format!("the JSON {error}")))?;
    if !text.trim_start().starts_with('{') {
        return Err(not_json("expected a JSON object".into()));
    }
    Shape::measure(text.as_bytes()).check()?;
    let mut json = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let (path, cause) = (excerpt(&error.path().to_string(), 200), error.into_inner());
        // serde_json has no error category for its recursion limit, so match the message.
        if cause.to_string().starts_with("recursion limit") {
            return not_json("the JSON may be nested at most 127 levels deep".into());
        }
        if !cause.is_data() {
            return not_json(format!("the JSON is not valid: {cause}"));
        }
        let cause = excerpt(&text::with_suggestion(&cause.to_string()), 600);
        match cause.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
            Some((field, _)) if path == "." => {
                ApiError::invalid(field, format!("`{field}` is required"))
            }
            _ if path == "." => ApiError::invalid(&path, cause),
            _ => ApiError::invalid(&path, format!("`{path}`: {cause}")),
        }
    })?;
    json.end().map(|()| value).map_err(|cause| not_json(format!("the JSON is not valid: {cause}")))
}

/// Looks up the encoding that a request's `encoding` parameter names.
pub fn encoding(label: &str) -> Result<&'static Encoding, ApiError> {
    text::encoding_for_label(label)
        .map_err(|error| ApiError::invalid("encoding", format!("the file {error}")))
}

fn not_json(message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", message)
}

/// Deserialises a whole number. It accepts `4.0`, which is all that some languages can write.
pub fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(number) if f64::from(number as u32) != number => {
            Err(D::Error::custom(format!("expected a whole number from 0 to {}", u32::MAX)))
        }
        number => Ok(number.map(|number| number as u32)),
    }
}
