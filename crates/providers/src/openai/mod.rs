//! A model behind an OpenAI-compatible server.

mod assemble;
mod audio;
mod discover;
mod embeddings;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod images;
mod refusal;
mod request;
mod stream;

use std::sync::{Mutex, atomic::AtomicBool};

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_net as net;
use ghostswarm_protocol::{
    Audio, ImageParams, Picture, Prompt, Recording, Tokens, Transcript, Utterance, lock,
    ports::{ChatModel, Embedded, Fault, ModelError, Pieces, Profile},
};
use reqwest::{Method, RequestBuilder, Response, Url, header::CONTENT_TYPE};
use tokio::time::{Instant, timeout, timeout_at};

use self::{discover::Discovery, refusal::Refusal, request::Dialect};
use crate::Endpoint;

pub struct OpenAi {
    pub endpoint: Endpoint,
    chat_url: Url,
    discovery: Discovery,
    dialect: Mutex<Dialect>,
    /// It refuses `response_format` in a call to draw.
    draws_inline_unasked: AtomicBool,
}

impl OpenAi {
    pub fn new(endpoint: Endpoint) -> Self {
        let chat_url = endpoint.url.api("/chat/completions");
        Self {
            endpoint,
            chat_url,
            discovery: Discovery::default(),
            dialect: Mutex::default(),
            draws_inline_unasked: false.into(),
        }
    }

    /// Known once the profile has been asked for.
    pub fn is_ollama(&self) -> bool {
        self.discovery.known().is_some_and(|found| found.is_ollama)
    }

    /// Whether the server is there and takes our key, without a call that costs anything.
    pub async fn probe(&self) -> Result<Profile, ModelError> {
        let response =
            self.send(self.request(Method::GET, self.endpoint.url.api("/models"))?).await?;
        if matches!(response.status().as_u16(), 401 | 403) {
            return Err(self.refusal(response).await.into_listing_error());
        }
        self.discovery.profile(self).await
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

    /// For a reply that is not streamed, and so may begin only when all the work is done.
    async fn send(&self, request: RequestBuilder) -> Result<Response, ModelError> {
        let patience = self.endpoint.first_token_timeout;
        let response = timeout(patience, request.send()).await.map_err(|_| {
            let why = format!("sent no reply for {patience:?} (`first_token_timeout`)");
            ModelError::new(Fault::TimedOut, why)
        })?;
        response.map_err(|error| self.unreachable(error))
    }

    /// A reply's content type and body.
    async fn whole(
        &self,
        mut response: Response,
        limit: usize,
    ) -> Result<(String, Vec<u8>), ModelError> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let (content_type, mut body) = (content_type.unwrap_or_default().to_owned(), Vec::new());
        let patience = self.endpoint.timeout;
        let silent = |_| {
            ModelError::new(Fault::TimedOut, format!("fell silent for {patience:?} (`timeout`)"))
        };
        while let Some(chunk) =
            timeout(patience, response.chunk()).await.map_err(silent)?.transpose()
        {
            body.extend_from_slice(&chunk.map_err(|error| self.unreachable(error))?);
            if body.len() > limit {
                return Err(ModelError::new(
                    Fault::Broken,
                    format!("gave a reply of over {limit} bytes"),
                ));
            }
        }
        Ok((content_type, body))
    }

    async fn refusal(&self, response: Response) -> Refusal {
        const LARGEST_ERROR: usize = 64 << 10;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = timeout(self.endpoint.timeout, net::read_at_most(response, LARGEST_ERROR)).await;
        let (body, _) = body.ok().and_then(Result::ok).unwrap_or_default();
        Refusal::of(status, &headers, &body, Some(&self.endpoint))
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
                self.discovery.invalidate();
            }
        });
        start.boxed_local()
    }

    fn bills_dropped_calls(&self) -> bool {
        let stops = || self.discovery.known().is_some_and(|found| found.stops_when_dropped());
        self.endpoint.bills_dropped_calls.unwrap_or_else(|| !stops())
    }

    fn embed<'a>(
        &'a self,
        texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        embeddings::embed(self, texts).boxed_local()
    }

    fn transcribe<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        audio::transcribe(self, recording).boxed_local()
    }

    fn speak<'a>(
        &'a self,
        utterance: &'a Utterance,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        audio::speak(self, utterance).boxed_local()
    }

    fn draw<'a>(
        &'a self,
        commission: &'a ImageParams,
    ) -> LocalBoxFuture<'a, Result<Vec<Picture>, ModelError>> {
        images::draw(self, commission).boxed_local()
    }
}
