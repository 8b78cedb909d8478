//! The `/v1/audio/speech` route.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Data, Payload},
};
use ghostswarm_protocol::SpeechParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::convert::{into_response, is_none_of, media_caller, set_fields};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

const MAX_CHARACTERS: usize = 4096;
const FORMATS: [&str; 6] = ["mp3", "opus", "aac", "flac", "wav", "pcm"];

// Serialising this struct gives the options that are passed to the node.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(example = json!({"input": "Hello"}))]
pub struct SpeechRequest {
    /// The text to speak, of at most 4,096 characters.
    #[serde(skip_serializing)]
    input: String,
    voice: Option<Value>,
    instructions: Option<String>,
    /// `mp3`, `opus`, `aac`, `flac`, `wav` or `pcm`. A local speech program supports only the last
    /// two.
    response_format: Option<String>,
    speed: Option<f64>,
    /// Only `audio` is supported.
    #[serde(skip_serializing)]
    stream_format: Option<String>,
    #[serde(skip_serializing)]
    user: Option<String>,
    #[serde(skip_serializing)]
    node: Option<String>,
}

/// Speak a text
#[utoipa::path(
    post, path = "/v1/audio/speech", tag = "Voice and images", request_body = SpeechRequest,
    responses((status = 200, content_type = "audio/*"))
)]
pub async fn speak(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let params: SpeechRequest = body::json(&caller, &request, payload).await?;
    let is_long = |text: &str| text.chars().nth(MAX_CHARACTERS).is_some();
    let too_long = format!("may have at most {MAX_CHARACTERS} characters; send it in parts");
    ApiError::first_invalid([
        ("input", params.input.trim().is_empty(), "is empty"),
        ("input", is_long(&params.input), &too_long),
        ("instructions", params.instructions.as_deref().is_some_and(is_long), &too_long),
        (
            "response_format",
            is_none_of(params.response_format.as_deref(), &FORMATS),
            &format!("must be one of {}", FORMATS.join(", ")),
        ),
        (
            "speed",
            params.speed.is_some_and(|speed| !(0.25..=4.0).contains(&speed)),
            "must be from 0.25 to 4",
        ),
        ("stream_format", is_none_of(params.stream_format.as_deref(), &["audio"]), "must be audio"),
    ])?;
    let speech_params = SpeechParams { options: set_fields(&params), text: params.input };
    let media_caller = media_caller(&caller, params.user, params.node)?;
    let (audio, mut response) =
        into_response(state.runtime.speak(media_caller, speech_params).await?)?;
    response.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    Ok(response.content_type(audio.content_type).body(audio.bytes))
}
