//! The client for Slack's Web API. Only this file handles the tokens.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use ghostswarm_net as net;
use ghostswarm_protocol::{excerpt, lock};
use ghostswarm_store::StoreError;
use reqwest::{
    Client, RequestBuilder, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    rate_limit::{Bucket, RateLimiter},
    settings::SlackLogin,
};

const OPEN_SOCKET: &str = "apps.connections.open";
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const RATE_LIMIT_ATTEMPTS: u32 = 5;
const MAX_RETRY_AFTER_SECONDS: u64 = 600;
const MAX_REDIRECTS: usize = 3;
/// Optional edits wait this much longer than required ones, so that the required ones go first.
const YIELD_MILLIS: std::ops::Range<u64> = 20..120;
const TOKEN_ERRORS: [&str; 6] = [
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
];
const TRANSIENT_ERRORS: [&str; 5] =
    ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];

#[derive(Debug, thiserror::Error)]
pub enum SlackError {
    #[error("{method} was refused with {code}{advice}")]
    Refused { method: &'static str, code: String, advice: String },
    /// A failure that a retry may fix.
    #[error("{0}")]
    Transient(String),
    /// A failure that no retry will fix.
    #[error("{0}")]
    Permanent(String),
}

impl SlackError {
    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }

    /// Returns whether a retry may succeed. A bad token counts, because a config reload can replace
    /// it.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Transient(_))
            || TOKEN_ERRORS.iter().chain(&TRANSIENT_ERRORS).any(|code| self.is(code))
    }

    fn refused(method: &'static str, answer: &Value) -> Self {
        let code = excerpt(answer["error"].as_str().unwrap_or("no reason"), 100);
        let advice = match (code.as_str(), answer["needed"].as_str()) {
            (code, _) if TOKEN_ERRORS.contains(&code) => {
                format!(
                    "; check `slack.{}_token`",
                    if method == OPEN_SOCKET { "app" } else { "bot" }
                )
            }
            ("missing_scope", Some(scope)) => format!("; the app needs the scope {scope}"),
            ("not_in_channel" | "channel_not_found", _) => "; invite the app to the channel".into(),
            _ => String::new(),
        };
        Self::Refused { method, code, advice }
    }
}

impl From<reqwest::Error> for SlackError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transient(format!("a request failed: {}", net::cause(error)))
    }
}

impl From<StoreError> for SlackError {
    fn from(error: StoreError) -> Self {
        Self::Transient(error.to_string())
    }
}

#[derive(Deserialize)]
pub struct Identity {
    pub user_id: String,
    pub user: String,
    pub team: String,
    /// The bot token's scopes, separated by commas.
    #[serde(skip)]
    pub scopes: Option<String>,
}

pub struct Api {
    login: Mutex<Arc<SlackLogin>>,
    limiter: Mutex<RateLimiter>,
}

impl Api {
    pub fn new(login: SlackLogin) -> Self {
        Self { login: Mutex::new(login.into()), limiter: Mutex::default() }
    }

    pub fn set_login(&self, login: SlackLogin) {
        *lock(&self.login) = login.into();
    }

    pub async fn identity(&self) -> Result<Identity, SlackError> {
        let (identity, headers) = self.exchange("auth.test", &Value::Null).await?;
        let scopes = headers.get("x-oauth-scopes").and_then(|scopes| scopes.to_str().ok());
        Ok(Identity { scopes: scopes.map(Into::into), ..identity })
    }

    /// Returns a URL for one Socket Mode connection. Its scheme is changed to HTTP(S), for the
    /// upgrade request.
    pub async fn socket_url(&self) -> Result<Url, SlackError> {
        let opened: Value = self.call(OPEN_SOCKET, json!({})).await?;
        self.trusted_url(&opened["url"].as_str().unwrap_or_default().replacen("ws", "http", 1))
    }

    /// Calls an API method. It waits for the rate limiter first, and retries after a 429 as
    /// `Retry-After` says.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        arguments: Value,
    ) -> Result<T, SlackError> {
        Ok(self.exchange(method, &arguments).await?.0)
    }

    /// Waits until the rate limit allows an edit and no required edit is waiting.
    pub async fn until_edits_are_idle(&self) {
        let edits = Bucket::new("chat.update", None);
        loop {
            let wait = lock(&self.limiter).wait(&edits, Instant::now());
            if wait.is_zero() {
                return;
            }
            sleep(wait + Duration::from_millis(fastrand::u64(YIELD_MILLIS))).await;
        }
    }

    /// Downloads a file. Every redirect must stay on Slack's hosts, because each request carries
    /// the bot token.
    pub async fn download(&self, url: &str) -> Result<Response, SlackError> {
        let mut url = self.trusted_url(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let request = client(&url)?.get(url.clone()).timeout(TRANSFER_TIMEOUT);
            let response = request.bearer_auth(self.login().bot_token.expose()).send().await?;
            let next = response.headers().get(LOCATION).and_then(|next| next.to_str().ok());
            match next.and_then(|next| url.join(next).ok()) {
                Some(next) if response.status().is_redirection() => {
                    url = self.trusted_url(next.as_str())?;
                }
                _ => return successful(response),
            }
        }
        Err(SlackError::Permanent("it is redirected too often".into()))
    }

    /// Uploads a file's content to the URL that Slack issued for it.
    pub async fn upload(&self, url: &str, content: Vec<u8>) -> Result<(), SlackError> {
        let request = self.post(url)?.header(CONTENT_TYPE, "application/octet-stream");
        successful(request.body(content).timeout(TRANSFER_TIMEOUT).send().await?).map(drop)
    }

    /// Posts to a slash command's `response_url`, which works even in a channel that the app has
    /// not joined.
    pub async fn respond(&self, url: &str, message: &Value) -> Result<(), SlackError> {
        successful(self.post(url)?.json(message).timeout(CALL_TIMEOUT).send().await?).map(drop)
    }

    fn post(&self, url: &str) -> Result<RequestBuilder, SlackError> {
        let url = self.trusted_url(url)?;
        Ok(client(&url)?.post(url))
    }

    fn login(&self) -> Arc<SlackLogin> {
        lock(&self.login).clone()
    }

    fn trusted_url(&self, url: &str) -> Result<Url, SlackError> {
        let url = Url::parse(url)
            .map_err(|_| SlackError::Permanent("Slack gave no address for it".into()))?;
        if !is_slack_host(&url, &self.login().api_url) {
            return Err(SlackError::Permanent(format!(
                "{} is not a host of Slack's",
                net::address(&url)
            )));
        }
        Ok(url)
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: &'static str,
        arguments: &Value,
    ) -> Result<(T, HeaderMap), SlackError> {
        let bucket = Bucket::new(method, arguments["channel"].as_str());
        for _ in 0..RATE_LIMIT_ATTEMPTS {
            while let Err(wait) = self.take(&bucket) {
                sleep(wait).await;
            }
            let response = self.request(method, arguments)?.send().await?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return read(method, response).await;
            }
            let requested = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok());
            let seconds = requested.and_then(|wait| wait.trim().parse().ok()).unwrap_or(1u64);
            let pause = Duration::from_secs(seconds.clamp(1, MAX_RETRY_AFTER_SECONDS));
            lock(&self.limiter).block_until(&bucket, Instant::now() + pause);
        }
        Err(SlackError::refused(method, &json!({"error": "ratelimited"})))
    }

    fn take(&self, bucket: &Bucket) -> Result<(), Duration> {
        lock(&self.limiter).take(bucket, Instant::now())
    }

    /// Builds a form-encoded request, because only some of Slack's methods accept JSON.
    fn request(&self, method: &str, arguments: &Value) -> Result<RequestBuilder, SlackError> {
        let login = self.login();
        let token = if method == OPEN_SOCKET { &login.app_token } else { &login.bot_token };
        let mut form = login.api_url.clone();
        for (name, value) in arguments.as_object().into_iter().flatten() {
            match value {
                Value::Null => continue,
                Value::String(text) => form.query_pairs_mut().append_pair(name, text),
                other => form.query_pairs_mut().append_pair(name, &other.to_string()),
            };
        }
        Ok(self
            .post(&format!("{}{method}", login.api_url))?
            .bearer_auth(token.expose())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.query().unwrap_or_default().to_owned())
            .timeout(CALL_TIMEOUT))
    }
}

async fn read<T: DeserializeOwned>(
    method: &'static str,
    response: Response,
) -> Result<(T, HeaderMap), SlackError> {
    let headers = response.headers().clone();
    let (body, _) = net::read_at_most(successful(response)?, MAX_RESPONSE_BYTES).await?;
    let malformed =
        |_| SlackError::Transient(format!("the answer to {method} is not in Slack's form"));
    let answer: Value = serde_json::from_slice(&body).map_err(malformed)?;
    if answer["ok"] != true {
        return Err(SlackError::refused(method, &answer));
    }
    Ok((serde_json::from_value(answer).map_err(malformed)?, headers))
}

fn client(url: &Url) -> Result<Client, SlackError> {
    net::client(url).map_err(SlackError::Transient)
}

fn successful(response: Response) -> Result<Response, SlackError> {
    let status = response.status();
    let why = || format!("{} answered {status}", net::address(response.url()));
    match status.as_u16() {
        200..300 => Ok(response),
        408 | 429 | 500.. => Err(SlackError::Transient(why())),
        _ => Err(SlackError::Permanent(why())),
    }
}

fn is_slack_host(url: &Url, api_url: &Url) -> bool {
    let is_public = |host: &str| host == "slack.com" || host.ends_with(".slack.com");
    url.origin() == api_url.origin()
        || (url.scheme() == "https" && url.domain().is_some_and(is_public))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slacks_hosts_and_the_configured_one_are_trusted() {
        let api_url = Url::parse("http://127.0.0.1:9/api/").unwrap();
        for (url, trusted) in [
            ("https://files.slack.com/files-pri/T1-F1/a.txt", true),
            ("https://slack.com/api/", true),
            ("http://127.0.0.1:9/files/a", true),
            ("http://127.0.0.1:10/files/a", false),
            ("http://files.slack.com/a", false),
            ("https://notslack.com/a", false),
            ("https://files.slack.com.example.org/a", false),
            ("https://files.slack.com@example.org/a", false),
        ] {
            assert_eq!(is_slack_host(&Url::parse(url).unwrap(), &api_url), trusted, "{url}");
        }
    }
}
