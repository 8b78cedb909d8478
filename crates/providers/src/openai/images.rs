//! `/images/generations`.

use std::{borrow::Cow, sync::atomic::Ordering};

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_protocol::{
    ImageParams, Picture,
    ports::{Fault, ModelError},
};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::json;

use super::{OpenAi, net};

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

/// Megabytes that need not be copied out of the reply.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub async fn draw(server: &OpenAi, commission: &ImageParams) -> Result<Vec<Picture>, ModelError> {
    let (model, endpoint) = (server.discovery.profile(server).await?.model, &server.endpoint);
    let (url, count) = (endpoint.url.api("/images/generations"), commission.count as usize);
    let mut body = endpoint.extra_body.clone();
    body.extend(commission.options.clone());
    let ours = [("model", json!(model)), ("prompt", json!(commission.prompt)), ("n", json!(count))];
    body.extend(ours.map(|(name, value)| (name.to_owned(), value)));
    // Some models give links unless they are told, and others refuse to be told.
    if !server.draws_inline_unasked.load(Ordering::Relaxed) {
        body.entry("response_format").or_insert("b64_json".into());
    }
    let response = loop {
        let response = server.send(server.request(Method::POST, url.clone())?.json(&body)).await?;
        if response.status().is_success() {
            break response;
        }
        let refusal = server.refusal(response).await;
        if !refusal.names("response_format") || body.remove("response_format").is_none() {
            return Err(refusal.into_error(&model, false));
        }
    };
    server.draws_inline_unasked.store(!body.contains_key("response_format"), Ordering::Relaxed);

    let (_, bytes) = server.whole(response, count * Picture::MOST_BYTES * 3 / 2).await?;
    let reply: Reply<'_> = serde_json::from_slice(&bytes)
        .map_err(|_| broken("gave a reply that is not a list of pictures"))?;
    let mut pictures = Vec::new();
    for Row { b64_json, url: link, revised_prompt } in reply.data.into_iter().take(count) {
        let bytes = match (b64_json.filter(|text| !text.0.is_empty()), link) {
            (Some(Text(encoded)), _) => decode(&encoded)?,
            (None, Some(link)) if link.starts_with("data:") => decode(&link)?,
            (None, Some(link)) => download(server, &url, &link).await?,
            (None, None) => continue,
        };
        if bytes.len() > Picture::MOST_BYTES {
            return Err(broken(format!("gave a picture of over {} bytes", Picture::MOST_BYTES)));
        }
        let picture = Picture::of(bytes)
            .ok_or_else(|| broken("gave something other than a PNG, JPEG, GIF or WebP picture"))?;
        pictures.push(Picture { revised_prompt, ..picture });
    }
    Ok(pictures)
}

/// Base64, alone or as a `data:` URL.
fn decode(text: &str) -> Result<Vec<u8>, ModelError> {
    let encoded = text.strip_prefix("data:").and_then(|url| Some(url.split_once(',')?.1));
    let decoded = BASE64_STANDARD.decode(encoded.unwrap_or(text).trim());
    decoded.map_err(|_| broken("gave a picture that is not valid base64"))
}

/// Only from the node itself, so that its replies cannot send us, or its key, anywhere else.
async fn download(server: &OpenAi, route: &Url, link: &str) -> Result<Vec<u8>, ModelError> {
    let link = route.join(link).map_err(|_| broken("gave a link that is not a URL"))?;
    if link.origin() != route.origin() {
        let elsewhere = net::address(&link);
        return Err(broken(format!(
            "gave a link to {elsewhere}, and pictures are taken only inline or from its own address"
        )));
    }
    // The picture is drawn by now, so no failure here is free, or a reason to draw it again.
    let lost = |why: String| broken(format!("drew a picture, and when asked for it {why}"));
    let response = server.send(server.request(Method::GET, link)?).await;
    let response = response.map_err(|error| lost(error.message))?;
    if !response.status().is_success() {
        return Err(lost(format!("answered {}", response.status())));
    }
    Ok(server.whole(response, Picture::MOST_BYTES).await?.1)
}

fn broken(why: impl Into<String>) -> ModelError {
    ModelError::new(Fault::Broken, why)
}
