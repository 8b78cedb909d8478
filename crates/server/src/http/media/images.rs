//! The `/v1/images/generations` route.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use ghostswarm_protocol::{Artifact, ImageParams, Picture, RunId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::convert::{into_response, is_none_of, media_caller, set_fields};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"prompt": "A lighthouse at dusk"}))]
pub struct ImageRequest {
    prompt: String,
    /// The number of images, from 1 to 10.
    #[serde(default, deserialize_with = "body::count")]
    n: Option<u32>,
    /// `b64_json`, the default, or `url` for a `data:` URL.
    response_format: Option<String>,
    #[serde(flatten)]
    options: ImageOptions,
    #[schema(ignore)]
    stream: Option<bool>,
    user: Option<String>,
    node: Option<String>,
}

/// Options that are passed to the node unchanged.
#[derive(Deserialize, Serialize, ToSchema)]
struct ImageOptions {
    size: Option<String>,
    quality: Option<String>,
    style: Option<String>,
    background: Option<String>,
    moderation: Option<String>,
    /// `png`, `jpeg` or `webp`.
    output_format: Option<String>,
    output_compression: Option<u8>,
}

#[derive(Serialize, ToSchema)]
struct Images {
    created: i64,
    data: Vec<Image>,
    ghost: ImageRun,
}

#[derive(Serialize, ToSchema)]
struct Image {
    #[serde(skip_serializing_if = "Option::is_none")]
    b64_json: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revised_prompt: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ImageRun {
    run_id: RunId,
    /// The image files that were saved. An image is left out if the workspace had no room for it.
    artifacts: Vec<Artifact>,
}

/// Generate images
#[utoipa::path(
    post, path = "/v1/images/generations", operation_id = "generate_images", tag = "Voice and images",
    request_body = ImageRequest, responses((status = 200, body = Images))
)]
pub async fn generate(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let ImageRequest { prompt, n, response_format, options, stream, user, node } =
        body::json(&caller, &request, payload).await?;
    let (format, file_format) = (response_format.as_deref(), options.output_format.as_deref());
    ApiError::first_invalid([
        ("stream", stream == Some(true), "is not supported"),
        ("response_format", is_none_of(format, &["b64_json", "url"]), "must be b64_json or url"),
        (
            "output_format",
            is_none_of(file_format, &["png", "jpeg", "webp"]),
            "must be png, jpeg or webp",
        ),
    ])?;
    let params = ImageParams::new(prompt, n.unwrap_or(1), set_fields(&options))?;
    let is_anonymous = caller.is_anonymous(user.as_deref());
    let made = state
        .runtime
        .generate_images(media_caller(&caller, user, node)?, params, is_anonymous)
        .await?;
    let run_id = made.id.clone();
    let ((pictures, artifacts), mut response) = into_response(made)?;
    let image = |Picture { bytes, format: subtype, revised_prompt }| {
        let encoded = BASE64_STANDARD.encode(bytes);
        let (b64_json, url) = match format {
            Some("url") => (None, Some(format!("data:image/{subtype};base64,{encoded}"))),
            _ => (Some(encoded), None),
        };
        Image { b64_json, url, revised_prompt }
    };
    let (created, data) = (Utc::now().timestamp(), pictures.into_iter().map(image).collect());
    Ok(response.json(Images { created, data, ghost: ImageRun { run_id, artifacts } }))
}
