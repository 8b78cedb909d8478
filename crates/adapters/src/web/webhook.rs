//! Sends webhooks through the address guard, signed as the Standard Webhooks specification says.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_net as net;
use ghostswarm_protocol::ports::{WebhookError, WebhookRequest, WebhookSender};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, StatusCode, Url, header::CONTENT_TYPE};
use sha2::Sha256;

use super::guard::{self, Guard};

const MAX_URL_BYTES: usize = 2000;
const TIME_LIMIT: Duration = Duration::from_secs(15);

pub struct Webhooks {
    guard: Guard,
}

impl Webhooks {
    pub fn new(allowed_hosts: &[String]) -> Self {
        Self { guard: Guard::new(allowed_hosts) }
    }

    /// Checks that `url` is allowed now. Each delivery is checked again.
    pub async fn validate_url(&self, url: &str) -> Result<(), String> {
        self.guard.validate(&parse(url)?).await.map_err(|refusal| refusal.to_string())
    }

    /// Formats a secret as the Standard Webhooks libraries take it.
    pub fn format_secret(secret: &[u8]) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(secret))
    }

    async fn post(
        &self,
        WebhookRequest { url, id, body, secret }: WebhookRequest<'_>,
    ) -> Result<(Url, StatusCode), String> {
        let (url, time) = (parse(url)?, Utc::now().timestamp());
        let mut mac = Hmac::<Sha256>::new_from_slice(secret).map_err(|error| error.to_string())?;
        mac.update(format!("{id}.{time}.{body}").as_bytes());
        let request = self
            .guard
            .request(Method::POST, &url)
            .await?
            .timeout(TIME_LIMIT)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())),
            );
        let response = request
            .body(body.to_owned())
            .send()
            .await
            .map_err(|error| guard::cause(&url, error))?;
        Ok((url, response.status()))
    }
}

impl WebhookSender for Webhooks {
    fn send<'a>(
        &'a self,
        message: WebhookRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<(), WebhookError>> {
        let to_result = |posted: Result<(Url, StatusCode), String>| match posted {
            Ok((_, status)) if status.is_success() => Ok(()),
            Ok((url, status)) => {
                let note =
                    if status.is_redirection() { ", and no redirect is followed" } else { "" };
                Err(WebhookError {
                    why: format!("{} answered {status}{note}", net::address(&url)),
                    permanent: status == StatusCode::GONE,
                })
            }
            Err(why) => Err(WebhookError { why, permanent: false }),
        };
        self.post(message).map(to_result).boxed_local()
    }
}

fn parse(url: &str) -> Result<Url, String> {
    if url.len() > MAX_URL_BYTES {
        return Err(format!("the URL may have at most {MAX_URL_BYTES} bytes"));
    }
    Url::parse(url.trim())
        .map_err(|why| format!("that is not a URL ({why}); write it like https://example.com/hook"))
}
