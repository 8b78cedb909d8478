//! A command's HTTP connection to a runtime, which is either a running server or a temporary
//! server inside the command's process.

use std::{
    collections::VecDeque,
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ghostswarm_net as net;
use ghostswarm_net::{Secret, sse, web_url};
use ghostswarm_protocol::ConfigError;
use ghostswarm_server::http::{LINKS_HEADER, PERSONAL_HEADER};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header::RETRY_AFTER};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    config::{ADMIN, ConfigSources},
    data_dir::{DataDir, ServerInfo, StartLock},
    instance::Instance,
};

const MAX_RATE_LIMIT_RETRIES: u32 = 10;
const MAX_RETRY_AFTER_SECONDS: u64 = 61;

pub struct Connection {
    client: Client,
    server_info: ServerInfo,
    embedded: Option<(Instance, Option<StartLock>)>,
}

impl Connection {
    pub async fn open(
        url: Option<&str>,
        data_dir: DataDir,
        sources: &ConfigSources,
    ) -> Result<Self> {
        Self::open_for_batch(None, url, data_dir, sources).await
    }

    /// Like [`Self::open`], but a temporary server also resumes the batch whose idempotency key is
    /// `batch`.
    pub async fn open_for_batch(
        batch: Option<&str>,
        url: Option<&str>,
        data_dir: DataDir,
        sources: &ConfigSources,
    ) -> Result<Self> {
        let key = sources.api_key.as_ref().map(Secret::expose);
        if let Some(url) = url {
            let key = key.ok_or(ConfigError("--url needs --api-key, or GHOST_API_KEY".into()))?;
            return Self::new(
                ServerInfo {
                    url: url.trim_end_matches('/').trim_end_matches("/v1").into(),
                    key: key.into(),
                },
                None,
            );
        }
        let start_lock = data_dir.lock_for_start()?;
        if let Some(server_info) = start_lock.running_server()? {
            if sources.upstream_url.is_some() || sources.model.is_some() || sources.file_required {
                tracing::warn!(
                    "the server at {} answers, with its own config; --config, --upstream-url and --model do not apply",
                    server_info.url
                );
            }
            return Self::new(
                ServerInfo { key: key.map_or(server_info.key, Into::into), url: server_info.url },
                None,
            );
        }
        let mut config = ConfigSources { api_key: None, ..sources.clone() }.load()?;
        // The command spends as the configured key that it was given, and otherwise as `admin`.
        let named = config
            .keys
            .iter()
            .find(|known| Some(known.secret.expose()) == key)
            .or(config.key(ADMIN))
            .cloned();
        config.keys = named.into_iter().collect();
        // Each process has its own budget ledger, so commands that spend a key with limits must run
        // one at a time. Such a command keeps the start lock until it ends.
        let limited = config.keys.iter().any(|key| key.table.limits().any());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot listen on the loopback interface")?;
        // The only client is this command, which has its own limits on what it reads.
        config.server.max_body.0 = usize::MAX;
        let mut registration = start_lock.register_command()?;
        registration.processes.batch_to_resume = batch.map(Into::into);
        let instance = Instance::start(data_dir, registration, config, listener).await?;
        instance.state.runtime.store.keep_headroom().await;
        Self::new(instance.server_info(), Some((instance, limited.then_some(start_lock))))
    }

    fn new(
        server_info: ServerInfo,
        embedded: Option<(Instance, Option<StartLock>)>,
    ) -> Result<Self> {
        let url = web_url(&server_info.url)
            .ok_or(ConfigError("--url must start with http:// or https://".into()))?;
        Ok(Self { client: net::client(&url).map_err(|why| anyhow!(why))?, server_info, embedded })
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    pub async fn close(self) {
        if let Some((instance, _start_lock)) = self.embedded {
            instance.shut_down().await;
        }
    }

    /// Sends a request, and turns an error status into an error.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response> {
        let mut request = self.request(method, path);
        if let Some(body) = body {
            request = request.json(body);
        }
        check_status(self.execute(request).await?).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.server_info.url));
        request
            .bearer_auth(&self.server_info.key)
            .header(PERSONAL_HEADER, "true")
            .header(LINKS_HEADER, "false")
    }

    /// Sends a request, and returns the response whatever its status.
    pub async fn execute(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let server = net::without_credentials(&self.server_info.url);
            anyhow!("cannot reach the server at {server}: {}", net::cause(error))
        })
    }
}

/// Sends a request, and repeats it after each rate limit, waiting as long as `Retry-After` asks.
pub async fn send_with_retries(
    connection: &Connection,
    request: impl Fn() -> RequestBuilder,
) -> Result<Response> {
    for _ in 0..MAX_RATE_LIMIT_RETRIES {
        let response = connection.execute(request()).await?;
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        match seconds {
            Some(seconds @ ..=MAX_RETRY_AFTER_SECONDS)
                if response.status() == StatusCode::TOO_MANY_REQUESTS =>
            {
                eprintln!("The server asks for a pause of {seconds} s.");
                sleep(Duration::from_secs(seconds)).await
            }
            _ => return check_status(response).await,
        }
    }
    check_status(connection.execute(request()).await?).await
}

/// Turns an error response into an error. A request that the server finds invalid becomes a
/// `ConfigError`.
async fn check_status(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: Value = response.json().await.unwrap_or_default();
    let message = body["error"]["message"]
        .as_str()
        .map_or_else(|| format!("the server answered {status}"), Into::into);
    Err(if matches!(status.as_u16(), 400 | 413) {
        ConfigError(message).into()
    } else {
        anyhow!(message)
    })
}

/// Reads the server-sent events of a response as JSON.
pub struct Events {
    response: Response,
    decoder: sse::Decoder,
    ready: VecDeque<Vec<u8>>,
}

impl Events {
    pub fn of(response: Response) -> Self {
        Self { response, decoder: sse::Decoder::default(), ready: VecDeque::new() }
    }

    /// Returns the next event, or `None` at `[DONE]`. A stream that ends without `[DONE]` is an
    /// error.
    pub async fn next(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                let event: Option<Value> =
                    (event != b"[DONE]").then(|| serde_json::from_slice(&event)).transpose()?;
                let failure = event
                    .as_ref()
                    .filter(|event| event.get("type").is_none())
                    .and_then(|event| event["error"]["message"].as_str());
                return failure.map(|message| anyhow!("{message}")).map_or(Ok(event), Err);
            }
            let chunk = self
                .response
                .chunk()
                .await
                .ok()
                .flatten()
                .context("the server closed the connection before the run ended")?;
            let mut events = Vec::new();
            self.decoder.push(&chunk, &mut events)?;
            self.ready.extend(events);
        }
    }
}
