//! How a command reaches a runtime: always over HTTP, be it a server's or one of its own.

use std::{
    collections::VecDeque,
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ghostswarm_net as net;
use ghostswarm_net::{Secret, sse, web_url};
use ghostswarm_protocol::ConfigError;
use ghostswarm_server::http::PERSONAL_HEADER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header::RETRY_AFTER};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    config::{ADMIN, Sources},
    home::{Home, ServerCard, Starting},
    instance::Instance,
};

const RATE_LIMITS_SAT_OUT: u32 = 10;
const LONGEST_WAIT_SECONDS: u64 = 61;

pub struct Connection {
    client: Client,
    card: ServerCard,
    own: Option<(Instance, Option<Starting>)>,
}

impl Connection {
    pub async fn open(url: Option<&str>, home: Home, sources: &Sources) -> Result<Self> {
        Self::adopting(None, url, home, sources).await
    }

    /// The same, but a runtime of our own goes on with the batch that has this idempotency key.
    pub async fn adopting(
        batch: Option<&str>,
        url: Option<&str>,
        home: Home,
        sources: &Sources,
    ) -> Result<Self> {
        let key = sources.api_key.as_ref().map(Secret::expose);
        if let Some(url) = url {
            let key = key.ok_or(ConfigError("--url needs --api-key, or GHOST_API_KEY".into()))?;
            return Self::to(
                ServerCard {
                    url: url.trim_end_matches('/').trim_end_matches("/v1").into(),
                    key: key.into(),
                },
                None,
            );
        }
        let starting = home.enter()?;
        if let Some(card) = starting.running_server()? {
            if sources.upstream_url.is_some() || sources.model.is_some() || sources.file_required {
                tracing::warn!(
                    "the server at {} answers, with its own config; --config, --upstream-url and --model do not apply",
                    card.url
                );
            }
            return Self::to(
                ServerCard { key: key.map_or(card.key, Into::into), url: card.url },
                None,
            );
        }
        let mut config = Sources { api_key: None, ..sources.clone() }.load()?;
        // It spends as the config's key that it was given, and otherwise as `admin`.
        let named = config
            .keys
            .iter()
            .find(|known| Some(known.secret.expose()) == key)
            .or(config.key(ADMIN))
            .cloned();
        config.keys = named.into_iter().collect();
        // A ledger is one process's, so commands that spend a limited key must take turns.
        let limited = config.keys.iter().any(|key| key.table.limits().any());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot listen on the loopback interface")?;
        // Its only client is this command, which has limits of its own on what it reads.
        config.server.max_body.0 = usize::MAX;
        let mut presence = starting.as_command()?;
        presence.holders.adopts = batch.map(Into::into);
        let instance = Instance::start(home, presence, config, listener).await?;
        instance.state.runtime.store.keep_reserve().await;
        Self::to(instance.card(), Some((instance, limited.then_some(starting))))
    }

    fn to(card: ServerCard, own: Option<(Instance, Option<Starting>)>) -> Result<Self> {
        let url = web_url(&card.url)
            .ok_or(ConfigError("--url must start with http:// or https://".into()))?;
        Ok(Self { client: net::client(&url).map_err(|why| anyhow!(why))?, card, own })
    }

    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    pub async fn close(self) {
        if let Some((instance, _turn)) = self.own {
            instance.shut_down().await;
        }
    }

    /// A response that is not an error.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response> {
        let mut request = self.request(method, path);
        if let Some(body) = body {
            request = request.json(body);
        }
        accepted(self.exchange(request).await?).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.card.url));
        request.bearer_auth(&self.card.key).header(PERSONAL_HEADER, "true")
    }

    /// The response, whatever its status.
    pub async fn exchange(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let server = net::without_credentials(&self.card.url);
            anyhow!("cannot reach the server at {server}: {}", net::cause(error))
        })
    }
}

/// Waits as long as a server that limits its requests asks.
pub async fn patiently(
    connection: &Connection,
    request: impl Fn() -> RequestBuilder,
) -> Result<Response> {
    for _ in 0..RATE_LIMITS_SAT_OUT {
        let response = connection.exchange(request()).await?;
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        match seconds {
            Some(seconds @ ..=LONGEST_WAIT_SECONDS)
                if response.status() == StatusCode::TOO_MANY_REQUESTS =>
            {
                eprintln!("The server asks for a pause of {seconds} s.");
                sleep(Duration::from_secs(seconds)).await
            }
            _ => return accepted(response).await,
        }
    }
    accepted(connection.exchange(request()).await?).await
}

/// The response, unless it is an error.
async fn accepted(response: Response) -> Result<Response> {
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

/// The JSON events of a response.
pub struct Events {
    response: Response,
    decoder: sse::Decoder,
    ready: VecDeque<Vec<u8>>,
}

impl Events {
    pub fn of(response: Response) -> Self {
        Self { response, decoder: sse::Decoder::default(), ready: VecDeque::new() }
    }

    /// `None` at `[DONE]`. A stream that just stops is an error.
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
