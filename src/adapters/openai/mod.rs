//! A model behind an OpenAI-compatible server.

mod assemble;
mod discover;
mod embeddings;
mod formats;
mod refusal;
mod request;
mod stream;

use std::sync::Mutex;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_actors::{
    lock,
    ports::{ChatModel, Embedded, Fault, ModelError, Pieces, Profile},
    protocol::{Prompt, Tokens},
};
use reqwest::{Method, RequestBuilder, Response, Url, header::CONTENT_TYPE};
use tokio::time::{Instant, timeout, timeout_at};

use self::{discover::Discovery, refusal::Refusal, request::Dialect};
use super::net;
use crate::config::Endpoint;

pub struct OpenAi {
    pub endpoint: Endpoint,
    chat_url: Url,
    discovery: Discovery,
    dialect: Mutex<Dialect>,
}

impl OpenAi {
    pub fn new(endpoint: Endpoint) -> Self {
        let chat_url = endpoint.url.api("/chat/completions");
        Self { endpoint, chat_url, discovery: Discovery::default(), dialect: Mutex::default() }
    }

    /// Known once the profile has been asked for.
    pub fn is_ollama(&self) -> bool {
        self.discovery.known().is_some_and(|found| found.is_ollama)
    }

    async fn start<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> Result<Pieces<'a>, ModelError> {
        let model = self.discovery.profile(self).await?.model;
        let known = *lock(&self.dialect);
        let mut dialect = known;
        dialect.formats.needs_schema =
            self.discovery.known().is_some_and(|found| found.is_llama_cpp);
        loop {
            let body = request::body(&self.endpoint, &model, prompt, limit, dialect);
            let first_token_by = Instant::now() + self.endpoint.first_token_timeout;
            let request = self
                .request(Method::POST, self.chat_url.clone())?
                .header(CONTENT_TYPE, "application/json")
                .body(body);
            let response = timeout_at(first_token_by, request.send())
                .await
                .map_err(|_| self.no_first_token())?;
            let response = response.map_err(|error| self.unreachable(error))?;
            if response.status().is_success() {
                // Only a mend that worked is remembered.
                if dialect != known {
                    *lock(&self.dialect) = dialect;
                }
                let pieces = stream::pieces(self, response, first_token_by);
                return Ok(formats::watched(pieces, prompt, &self.dialect));
            }
            let refusal = self.refusal(response).await;
            if !dialect.mend(&refusal, prompt, limit) {
                return Err(refusal.into_error(&model, !prompt.tools.is_empty()));
            }
        }
    }

    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, ModelError> {
        let client = net::client(&url).map_err(|why| {
            ModelError::new(Fault::Misconfigured, format!("cannot be called: {why}"))
        })?;
        let request = client.request(method, url);
        Ok(match &self.endpoint.key {
            Some(key) => request.bearer_auth(key.expose()),
            None => request,
        })
    }

    async fn refusal(&self, response: Response) -> Refusal {
        const LARGEST_ERROR: usize = 64 << 10;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = timeout(self.endpoint.timeout, net::read_at_most(response, LARGEST_ERROR)).await;
        let (body, _) = body.ok().and_then(Result::ok).unwrap_or_default();
        Refusal::of(status, &headers, &body, self.endpoint.key.as_ref())
    }

    fn unreachable(&self, error: reqwest::Error) -> ModelError {
        let (address, connecting) = (self.endpoint.url.address(), error.is_connect());
        let cause = net::cause(error);
        let message = if connecting {
            format!("cannot be reached at {address}: {cause}. Is the model server running?")
        } else {
            format!("dropped the connection at {address}: {cause}")
        };
        // Once connected, it may have read the prompt.
        ModelError::new(if connecting { Fault::Unreachable } else { Fault::Broken }, message)
    }

    fn no_first_token(&self) -> ModelError {
        ModelError::new(
            Fault::TimedOut,
            format!(
                "sent no token for {:?} (`first_token_timeout`)",
                self.endpoint.first_token_timeout
            ),
        )
    }
}

impl ChatModel for OpenAi {
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>> {
        self.discovery.profile(self).boxed_local()
    }

    fn call<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<Pieces<'a>, ModelError>> {
        let start = self.start(prompt, limit).inspect_err(|error| {
            // It may come back with another model, window or number of slots.
            if matches!(
                error.fault,
                Fault::Misconfigured | Fault::Unreachable | Fault::Unavailable { .. }
            ) {
                self.discovery.doubt();
            }
        });
        start.boxed_local()
    }

    fn embed<'a>(
        &'a self,
        texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        embeddings::embed(self, texts).boxed_local()
    }
}
