//! The `/v1/audio/transcriptions` route.

use std::{panic::catch_unwind, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use ghostswarm_adapters::{
    audio,
    audio::{AudioError, SampleReader},
};
use ghostswarm_protocol::{Recording, Segment, Timing, Transcript};
use serde_json::json;
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::{
    convert::{into_response, is_none_of, media_caller},
    subtitles,
};
use crate::{
    http::{body, caller::Caller, error::ApiError, form, form::Field},
    settings::ServerSettings,
    state::State,
};

const FORMATS: [&str; 5] = ["json", "text", "verbose_json", "srt", "vtt"];
const MAX_PROMPT_BYTES: usize = 16_000;
const PLAIN: &str = "text/plain; charset=utf-8";

#[derive(Default, ToSchema)]
pub struct TranscriptionRequest {
    #[schema(value_type = String, format = Binary)]
    file: Option<Field>,
    /// A language code such as `en`. If omitted, the language is detected.
    language: Option<String>,
    /// The text that precedes the recording, or text that shows how names are spelled.
    prompt: Option<String>,
    /// `json`, the default, `text`, `verbose_json`, `srt` or `vtt`.
    response_format: Option<String>,
    temperature: Option<f64>,
    /// `segment`, or `word` if a node transcribes.
    #[schema(required = false)]
    timestamp_granularities: Vec<String>,
    user: Option<String>,
    node: Option<String>,
}

/// Transcribe a recording
#[utoipa::path(
    post, path = "/v1/audio/transcriptions", tag = "Voice and images",
    request_body(content = TranscriptionRequest, content_type = "multipart/form-data"),
    responses((status = 200, body = Transcript))
)]
pub async fn transcribe(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let body = body::read(&caller, &request, payload).await?;
    let params = TranscriptionRequest::of(form::fields(&request, body, "note.wav").await?)?;
    let media_caller = media_caller(&caller, params.user, params.node)?;
    let Field { file_name, bytes, .. } = params.file.ok_or_else(|| {
        ApiError::invalid(
            "file",
            "the form holds no `file`; send one as in `curl -F file=@note.wav`",
        )
    })?;
    let (bytes, format) = (Arc::<[u8]>::from(bytes), params.response_format.as_deref());
    let seconds = measure(&caller.current.settings, bytes.clone()).await?;
    let timing = match format {
        None | Some("json" | "text") => Timing::None,
        _ if params.timestamp_granularities.iter().any(|each| each == "word") => Timing::Words,
        _ => Timing::Segments,
    };
    let TranscriptionRequest { language, prompt, temperature, .. } = params;
    let file_name = name_for_node(&file_name.unwrap_or_default());
    let recording = Recording { file_name, bytes, seconds, language, prompt, temperature, timing };

    let (mut transcript, mut response) =
        into_response(state.runtime.transcribe(media_caller, recording).await?)?;
    transcript.duration = transcript.duration.or(seconds);
    let usage = transcript
        .duration
        .map(|seconds| json!({"type": "duration", "seconds": seconds.ceil() as u64}));
    Ok(match format {
        Some("text") => response.content_type(PLAIN).body(transcript.text + "\n"),
        Some("srt") => response.content_type(PLAIN).body(subtitles::srt(&segments(transcript))),
        Some("vtt") => response
            .content_type("text/vtt; charset=utf-8")
            .body(subtitles::vtt(&segments(transcript))),
        verbose => {
            if verbose == Some("verbose_json") {
                transcript.language.get_or_insert_default();
            } else {
                transcript = Transcript { text: transcript.text, ..Transcript::default() };
            }
            transcript.extra.extend(usage.map(|usage| ("usage".into(), usage)));
            response.json(transcript)
        }
    })
}

impl TranscriptionRequest {
    fn of(fields: Vec<Field>) -> Result<Self, ApiError> {
        let (mut params, mut streams) = (Self::default(), false);
        for field in fields {
            if field.name == "file" {
                if params.file.replace(field).is_some() {
                    return Err(ApiError::invalid("file", "a form may hold one `file`"));
                }
                continue;
            }
            let text =
                || field.text().map(|text| Some(text).filter(|text| !text.trim().is_empty()));
            match field.name.trim_end_matches("[]") {
                "language" => params.language = text()?,
                "prompt" => params.prompt = text()?,
                "response_format" => params.response_format = text()?,
                "temperature" => {
                    params.temperature = text()?.map(|text| text.trim().parse().unwrap_or(f64::NAN))
                }
                "timestamp_granularities" => params.timestamp_granularities.extend(text()?),
                "stream" => streams = field.bytes.eq_ignore_ascii_case(b"true"),
                "user" => params.user = text()?,
                "node" => params.node = text()?,
                _ => {}
            }
        }
        ApiError::first_invalid([
            ("stream", streams, "is not supported"),
            (
                "response_format",
                is_none_of(params.response_format.as_deref(), &FORMATS),
                &format!("must be one of {}", FORMATS.join(", ")),
            ),
            (
                "temperature",
                params.temperature.is_some_and(|value| !(0.0..=1.0).contains(&value)),
                "must be a number from 0 to 1",
            ),
            (
                "prompt",
                params.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_PROMPT_BYTES),
                &format!("may have at most {MAX_PROMPT_BYTES} bytes"),
            ),
        ])?;
        Ok(params)
    }
}

/// Returns a recording's length in seconds. It is `None` if the server cannot measure the file,
/// which a node then reads or refuses.
async fn measure(settings: &ServerSettings, bytes: Arc<[u8]>) -> Result<Option<f64>, ApiError> {
    let (max_duration, uses_whisper) = (settings.max_audio_duration, settings.uses_whisper);
    let measured = spawn_blocking(move || {
        if uses_whisper {
            SampleReader::open(bytes.clone(), None)?;
        } else if !audio::is_measurable(bytes.clone()) {
            // Catch panics, because the node may be able to read a file that our decoder cannot.
            return Ok(catch_unwind(|| audio::measure_timeline(bytes)).unwrap_or_default());
        }
        audio::measure(bytes, max_duration).map(Some)
    });
    let measured =
        measured.await.unwrap_or_else(|_| Err(AudioError::Damaged("it cannot be read".into())));
    measured.map_err(|why| ApiError::invalid("file", format!("the file {why}")))
}

/// Returns a neutral file name. Model servers detect the format by the extension and need nothing
/// else.
fn name_for_node(name: &str) -> String {
    let is_plain =
        |text: &&str| text.len() <= 5 && text.chars().all(|it| it.is_ascii_alphanumeric());
    let extension = name.rsplit_once('.').map(|(_, extension)| extension).filter(is_plain);
    format!("audio.{}", extension.unwrap_or("wav").to_lowercase())
}

/// Returns a transcript's segments. A transcript without timestamps becomes one segment.
fn segments(Transcript { text, duration, segments, .. }: Transcript) -> Vec<Segment> {
    let whole = || vec![Segment { end: duration.unwrap_or_default(), text, ..Segment::default() }];
    segments.unwrap_or_else(whole)
}
