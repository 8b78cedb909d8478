//! Image generation, through `/images/generations`.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicBool, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_net as net;
use ghostswarm_protocol::{
    ImageParams, Picture,
    ports::{ModelError, ModelErrorKind},
};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::json;

use crate::{client::Client, discover::Discovery};

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Vec<Row<'a>>,
}

#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    b64_json: Option<Text<'a>>,
    url: Option<String>,
    revised_prompt: Option<String>,
}

/// Base64 text that is borrowed from the reply, to avoid copying megabytes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub async fn generate_images(
    client: Client<'_>,
    discovery: &Discovery,
    refuses_image_format: &AtomicBool,
    params: &ImageParams,
) -> Result<Vec<Picture>, ModelError> {
    let (model, endpoint) = (discovery.model_info(client).await?.model, client.endpoint);
    let (url, count) = (client.openai_url("/images/generations"), params.count as usize);
    let mut body = endpoint.extra_body.clone();
    body.extend(params.options.clone());
    let own_fields =
        [("model", json!(model)), ("prompt", json!(params.prompt)), ("n", json!(count))];
    body.extend(own_fields.map(|(name, value)| (name.to_owned(), value)));
    // Some models return links unless `response_format` is set, and others refuse that parameter.
    if !refuses_image_format.load(Ordering::Relaxed) {
        body.entry("response_format").or_insert("b64_json".into());
    }
    let response = loop {
        let response = client.send(client.request(Method::POST, url.clone())?.json(&body)).await?;
        if response.status().is_success() {
            break response;
        }
        let rejection = client.read_error(response).await;
        if !rejection.is_about("response_format") || body.remove("response_format").is_none() {
            return Err(rejection.into_error(&model, false));
        }
    };
    refuses_image_format.store(!body.contains_key("response_format"), Ordering::Relaxed);

    let (_, bytes) = client.read_body(response, count * Picture::MAX_BYTES * 3 / 2).await?;
    let reply: Reply<'_> = serde_json::from_slice(&bytes)
        .map_err(|_| bad_reply("gave a reply that is not a list of pictures"))?;
    let mut pictures = Vec::new();
    for Row { b64_json, url: link, revised_prompt } in reply.data.into_iter().take(count) {
        let bytes = match (b64_json.filter(|text| !text.0.is_empty()), link) {
            (Some(Text(encoded)), _) => decode(&encoded)?,
            (None, Some(link)) if link.starts_with("data:") => decode(&link)?,
            (None, Some(link)) => download(client, &url, &link).await?,
            (None, None) => continue,
        };
        if bytes.len() > Picture::MAX_BYTES {
            return Err(bad_reply(format!("gave a picture of over {} bytes", Picture::MAX_BYTES)));
        }
        let picture = Picture::of(bytes).ok_or_else(|| {
            bad_reply("gave something other than a PNG, JPEG, GIF or WebP picture")
        })?;
        pictures.push(Picture { revised_prompt, ..picture });
    }
    Ok(pictures)
}

/// Decodes base64, given alone or as a `data:` URL.
fn decode(text: &str) -> Result<Vec<u8>, ModelError> {
    let encoded = text.strip_prefix("data:").and_then(|url| Some(url.split_once(',')?.1));
    let decoded = BASE64_STANDARD.decode(encoded.unwrap_or(text).trim());
    decoded.map_err(|_| bad_reply("gave a picture that is not valid base64"))
}

/// Downloads an image, but only from the node's own origin. Otherwise a reply could direct a
/// request, with the node's key, to any address.
async fn download(client: Client<'_>, route: &Url, link: &str) -> Result<Vec<u8>, ModelError> {
    let link = route.join(link).map_err(|_| bad_reply("gave a link that is not a URL"))?;
    if link.origin() != route.origin() {
        let elsewhere = net::address(&link);
        return Err(bad_reply(format!(
            "gave a link to {elsewhere}, and pictures are taken only inline or from its own address"
        )));
    }
    // The image has been generated, so a failure here counts as billed, and is not retried on this
    // node.
    let download_failed =
        |why: String| bad_reply(format!("drew a picture, and when asked for it {why}"));
    let response = client.send(client.request(Method::GET, link)?).await;
    let response = response.map_err(|error| download_failed(error.message))?;
    if !response.status().is_success() {
        return Err(download_failed(format!("answered {}", response.status())));
    }
    Ok(client.read_body(response, Picture::MAX_BYTES).await?.1)
}

fn bad_reply(why: impl Into<String>) -> ModelError {
    ModelError::new(ModelErrorKind::BadReply, why)
}
