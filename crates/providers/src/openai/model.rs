//! The [`OpenAi`] provider, which implements `ChatModel` with the other modules of this folder.

use std::sync::{Mutex, atomic::AtomicBool};

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Audio, ImageParams, Picture, Prompt, Recording, SpeechParams, Tokens, Transcript, lock,
    ports::{ChatModel, Embedded, ModelError, ModelErrorKind, ModelInfo, ReplyStream},
};
use reqwest::{Method, Url, header::CONTENT_TYPE};
use tokio::time::{Instant, timeout_at};

use super::{
    audio,
    client::Client,
    dialect::{self, Dialect},
    discover::Discovery,
    embeddings, images, request, stream,
};
use crate::Endpoint;

/// One model on an OpenAI-compatible server, with what has been learned about that server.
pub struct OpenAi {
    endpoint: Endpoint,
    chat_url: Url,
    discovery: Discovery,
    dialect: Mutex<Dialect>,
    /// Whether the server refuses `response_format` in a request for images.
    refuses_image_format: AtomicBool,
}

impl OpenAi {
    pub fn new(endpoint: Endpoint) -> Self {
        let chat_url = endpoint.url.api("/chat/completions");
        Self {
            endpoint,
            chat_url,
            discovery: Discovery::default(),
            dialect: Mutex::default(),
            refuses_image_format: false.into(),
        }
    }

    async fn start<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> Result<ReplyStream<'a>, ModelError> {
        let client = self.client();
        let model = self.discovery.model_info(client).await?.model;
        let known = *lock(&self.dialect);
        let mut dialect = known;
        dialect.formats.needs_schema = self.discovery.known().is_some_and(|info| info.is_llama_cpp);
        loop {
            let body = request::body(&self.endpoint, &model, prompt, limit, dialect);
            let first_token_by = Instant::now() + self.endpoint.first_token_timeout;
            let request = client
                .request(Method::POST, self.chat_url.clone())?
                .header(CONTENT_TYPE, "application/json")
                .body(body);
            let response = timeout_at(first_token_by, request.send())
                .await
                .map_err(|_| client.no_first_token())?;
            let response = response.map_err(|error| client.network_error(error))?;
            if response.status().is_success() {
                // Remember a change of dialect only once it has worked.
                if dialect != known {
                    *lock(&self.dialect) = dialect;
                }
                let reply_chunks =
                    stream::reply_chunks(client, &self.discovery, response, first_token_by);
                return Ok(dialect::watch_format(reply_chunks, prompt, &self.dialect));
            }
            let rejection = client.read_error(response).await;
            if !dialect.adapt(&rejection, prompt, limit) {
                return Err(rejection.into_error(&model, !prompt.tools.is_empty()));
            }
        }
    }

    fn client(&self) -> Client<'_> {
        Client { endpoint: &self.endpoint }
    }
}

impl ChatModel for OpenAi {
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        self.discovery.model_info(self.client()).boxed_local()
    }

    fn probe(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        Box::pin(async move {
            let client = self.client();
            let request = client.request(Method::GET, self.endpoint.url.api("/models"))?;
            let response = client.send(request).await?;
            if matches!(response.status().as_u16(), 401 | 403) {
                return Err(client.read_error(response).await.into_listing_error());
            }
            self.discovery.model_info(client).await
        })
    }

    fn call<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<ReplyStream<'a>, ModelError>> {
        let start = self.start(prompt, limit).inspect_err(|error| {
            // The server may come back with another model, window or number of slots.
            if matches!(
                error.kind,
                ModelErrorKind::Misconfigured
                    | ModelErrorKind::Unreachable
                    | ModelErrorKind::Unavailable { .. }
            ) {
                self.discovery.invalidate();
            }
        });
        start.boxed_local()
    }

    fn bills_dropped_calls(&self) -> bool {
        let stops = || self.discovery.known().is_some_and(|info| info.stops_when_dropped());
        self.endpoint.bills_dropped_calls.unwrap_or_else(|| !stops())
    }

    fn embed<'a>(
        &'a self,
        texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        embeddings::embed(self.client(), &self.discovery, texts).boxed_local()
    }

    fn transcribe<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        audio::transcribe(self.client(), &self.discovery, recording).boxed_local()
    }

    fn speak<'a>(
        &'a self,
        params: &'a SpeechParams,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        audio::speak(self.client(), &self.discovery, params).boxed_local()
    }

    fn generate_images<'a>(
        &'a self,
        params: &'a ImageParams,
    ) -> LocalBoxFuture<'a, Result<Vec<Picture>, ModelError>> {
        images::generate_images(self.client(), &self.discovery, &self.refuses_image_format, params)
            .boxed_local()
    }
}
