//! Transcription and speech, through `/audio/transcriptions` and `/audio/speech`.

use bytes::Bytes;
use ghostswarm_protocol::{
    Audio, Extra, MAX_AUDIO_BYTES, Recording, SpeechParams, Timing, Transcript,
    ports::{ModelError, ModelErrorKind},
};
use reqwest::{
    Method, RequestBuilder, StatusCode,
    multipart::{Form, Part},
};
use serde_json::{Value, json};

use crate::{client::Client, discover::Discovery};

const LARGEST_TRANSCRIPT: usize = 16 << 20;
/// OpenAI requires a voice, and most compatible servers know this one.
const DEFAULT_VOICE: &str = "alloy";

pub async fn transcribe(
    client: Client<'_>,
    discovery: &Discovery,
    recording: &Recording,
) -> Result<Transcript, ModelError> {
    let Recording { file_name, bytes, language, prompt, temperature, timing, .. } = recording;
    let (model, endpoint) = (discovery.model_info(client).await?.model, client.endpoint);
    let format = if *timing == Timing::None { "json" } else { "verbose_json" };
    let own_fields = [
        ("model", json!(model)),
        ("response_format", json!(format)),
        ("language", json!(language)),
        ("prompt", json!(prompt)),
        ("temperature", json!(temperature)),
        (
            "timestamp_granularities",
            json!((*timing == Timing::Words).then_some(["word", "segment"])),
        ),
    ];
    let mut fields = endpoint.extra_body.clone();
    let given = own_fields.into_iter().filter(|(_, value)| !value.is_null());
    fields.extend(given.map(|(name, value)| (name.to_owned(), value)));
    let file = Part::stream_with_length(Bytes::from_owner(bytes.clone()), bytes.len() as u64);
    let form = form_of(fields).part("file", file.file_name(file_name.clone()));
    let request = client.request(Method::POST, client.openai_url("/audio/transcriptions"))?;
    let (_, reply) = exchange(client, request.multipart(form), &model, LARGEST_TRANSCRIPT).await?;
    let mut transcript: Transcript = serde_json::from_slice(&reply).map_err(|_| {
        ModelError::new(ModelErrorKind::BadReply, "gave a reply that is not a transcript")
    })?;
    let billed = transcript.extra.remove("usage").and_then(|usage| usage["seconds"].as_f64());
    transcript.duration = transcript.duration.or(billed);
    Ok(transcript)
}

pub async fn speak(
    client: Client<'_>,
    discovery: &Discovery,
    params: &SpeechParams,
) -> Result<Audio, ModelError> {
    let (model, endpoint) = (discovery.model_info(client).await?.model, client.endpoint);
    let mut body = endpoint.extra_body.clone();
    body.extend(params.options.clone());
    body.extend([("model".into(), json!(model)), ("input".into(), json!(params.text))]);
    body.entry("voice").or_insert(DEFAULT_VOICE.into());
    let request = client.request(Method::POST, client.openai_url("/audio/speech"))?.json(&body);
    let (content_type, bytes) = exchange(client, request, &model, MAX_AUDIO_BYTES).await?;
    if bytes.is_empty() || content_type.starts_with("text/") || content_type.contains("json") {
        return Err(ModelError::new(ModelErrorKind::BadReply, "gave a reply that is not audio"));
    }
    let content_type = match body.get("response_format").and_then(Value::as_str) {
        _ if content_type.starts_with("audio/") => content_type,
        None | Some("mp3") => "audio/mpeg".into(),
        Some(format) => format!("audio/{format}"),
    };
    Ok(Audio { content_type, bytes })
}

async fn exchange(
    client: Client<'_>,
    request: RequestBuilder,
    model: &str,
    limit: usize,
) -> Result<(String, Vec<u8>), ModelError> {
    let response = client.send(request).await?;
    let status = response.status();
    if status.is_success() {
        return client.read_body(response, limit).await;
    }
    let mut error = client.read_error(response).await.into_error(model, false);
    if status == StatusCode::NOT_FOUND {
        error.message += ". If it only transcribes or only speaks, say so with `only`";
    }
    Err(error)
}

/// Builds a multipart form. A list becomes one field for each item, as OpenAI's clients send it.
fn form_of(fields: Extra) -> Form {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    fields.into_iter().fold(Form::new().percent_encode_noop(), |form, (name, value)| match value {
        Value::Array(items) => {
            items.into_iter().fold(form, |form, item| form.text(format!("{name}[]"), text(item)))
        }
        value => form.text(name, text(value)),
    })
}
