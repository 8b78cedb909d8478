//! The `/v1/audio/speech` route.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Data, Payload},
};
use ghostswarm_protocol::Utterance;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{given, is_none_of, opened, patron};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

const MOST_CHARACTERS: usize = 4096;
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
    let asked: SpeechRequest = body::json(&caller, &request, payload).await?;
    let is_long = |text: &str| text.chars().nth(MOST_CHARACTERS).is_some();
    let too_long = format!("may have at most {MOST_CHARACTERS} characters; send it in parts");
    ApiError::first_of([
        ("input", asked.input.trim().is_empty(), "is empty"),
        ("input", is_long(&asked.input), &too_long),
        ("instructions", asked.instructions.as_deref().is_some_and(is_long), &too_long),
        (
            "response_format",
            is_none_of(asked.response_format.as_deref(), &FORMATS),
            &format!("must be one of {}", FORMATS.join(", ")),
        ),
        (
            "speed",
            asked.speed.is_some_and(|speed| !(0.25..=4.0).contains(&speed)),
            "must be from 0.25 to 4",
        ),
        ("stream_format", is_none_of(asked.stream_format.as_deref(), &["audio"]), "must be audio"),
    ])?;
    let utterance = Utterance { options: given(&asked), text: asked.input };
    let patron = patron(&caller, asked.user, asked.node)?;
    let (audio, mut response) = opened(state.runtime.speak(patron, utterance).await?)?;
    response.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    Ok(response.content_type(audio.content_type).body(audio.bytes))
}
