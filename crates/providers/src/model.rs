//! [`HttpModel`], which implements `ChatModel` for a server of any API.

use std::sync::{Mutex, atomic::AtomicBool};

use futures_util::{FutureExt, StreamExt, TryFutureExt, future::LocalBoxFuture, stream};
use ghostswarm_protocol::{
    Api, Audio, CacheMarks, Delta, Finish, ImageParams, Origin, Picture, Prompt, Recording,
    SpeechParams, Tokens, Transcript, lock,
    ports::{ChatModel, Embedded, ModelError, ModelErrorKind, ModelInfo, ReplyChunk, ReplyStream},
    to_json,
};
use reqwest::{Method, Response, header::CONTENT_TYPE};
use tokio::time::{Instant, timeout_at};

use crate::{
    Endpoint,
    adapt::{self, NO_STREAM},
    api::Call,
    body::Body,
    cache_marks,
    client::Client,
    dialect::{Attempts, Change, Dialect, Learned},
    discover::Discovery,
    formats,
    media::{audio, embeddings, images},
    prepare,
    registry::model_api,
    stream::Reader,
};

/// A call that a server has refused this often is not changed again.
const MAX_REFUSALS: usize = 12;

/// One model on one server, with what has been learned about that server.
pub struct HttpModel {
    endpoint: Endpoint,
    discovery: Discovery,
    learned: Mutex<Learned>,
    /// Whether the server refuses `response_format` in a request for images.
    refuses_image_format: AtomicBool,
}

/// A call that the server has accepted.
struct Accepted<'a> {
    model: &'a HttpModel,
    prompt: &'a Prompt,
    reader: Reader<'a>,
    origin: Origin,
    warnings: Vec<String>,
    /// The changes that this call needed, which are remembered once its reply begins.
    new_changes: Vec<Change>,
    /// The reply's text, if it is to be checked against a format that the server should enforce.
    text: Option<String>,
}

impl HttpModel {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            discovery: Discovery::default(),
            learned: Mutex::default(),
            refuses_image_format: false.into(),
        }
    }

    /// Sends the call, and sends it again in another form for as long as a refusal suggests one.
    async fn start<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> Result<Accepted<'a>, ModelError> {
        let endpoint = &self.endpoint;
        let model = self.discovery.model_info(self.client(endpoint.api)).await?.model;
        let digest = prepare::model_digest(endpoint, &model);
        let mut dialect = self.dialect();
        let (mut attempts, mut refusals) = (Attempts::default(), 0);
        loop {
            let client = self.client(dialect.api().unwrap_or(endpoint.api));
            let origin = Origin { api: client.api, model: Some(digest.clone()) };
            let (api, prepared) =
                (model_api(client.api), prepare::prompt(prompt, &origin, &dialect));
            let call = Call {
                api: client.api,
                endpoint,
                model: &model,
                prompt: &prepared,
                sampling: prepare::sampling(prompt, endpoint, &dialect),
                limit: dialect
                    .output_cap()
                    .map_or(limit, |cap| cap.min(limit))
                    .max(api.min_output_tokens()),
                stream: !dialect.has(NO_STREAM),
                dialect: &dialect,
            };
            let body = Body::of(api, &call, api.request(&call)?);
            let first_token_by = Instant::now() + endpoint.first_token_timeout;
            let response = send(client, &body, first_token_by).await?;
            if response.status().is_success() {
                let is_enforced =
                    prompt.sampling.structured() && !formats::needs_description(&dialect, prompt);
                return Ok(Accepted {
                    model: self,
                    prompt,
                    reader: Reader::new(
                        client,
                        &model,
                        response,
                        api.decoder(&call),
                        first_token_by,
                    ),
                    origin,
                    warnings: warnings(body, &call, limit),
                    new_changes: attempts.into_effective(),
                    text: is_enforced.then(String::new),
                });
            }
            let error = client.read_error(response).await;
            let changes = adapt::changes(api, &error, &call, &body, refusals);
            refusals += 1;
            if changes.is_empty() || refusals == MAX_REFUSALS {
                return Err(error.into_error(&model, !prompt.tools.is_empty()));
            }
            attempts.add(error.message(), &changes);
            dialect.0.extend(changes);
        }
    }

    fn dialect(&self) -> Dialect {
        let mut dialect = lock(&self.learned).dialect();
        if self.discovery.known().is_some_and(|info| info.is_llama_cpp) {
            dialect.0.push(Change::lasting(formats::NEEDS_SCHEMA));
        }
        dialect
    }

    fn client(&self, api: Api) -> Client<'_> {
        Client { endpoint: &self.endpoint, api }
    }
}

async fn send(client: Client<'_>, body: &Body, deadline: Instant) -> Result<Response, ModelError> {
    let request = client
        .request_with(Method::POST, body.request.url.clone(), &body.request.headers)?
        .header(CONTENT_TYPE, "application/json")
        .body(to_json(body));
    let response =
        timeout_at(deadline, request.send()).await.map_err(|_| client.no_first_token())?;
    response.map_err(|error| client.network_error(error))
}

fn warnings(body: Body, call: &Call<'_>, asked_limit: Tokens) -> Vec<String> {
    let (mut warnings, prompt, limit) = (body.request.warnings, call.prompt, call.limit);
    if limit < asked_limit && prompt.max_tokens > Some(limit) {
        warnings.push(format!("the output limit was lowered to {limit} tokens, because the model's server refused more"));
    }
    if prompt.max_tokens.is_some_and(|asked| asked < limit) {
        warnings.push(format!(
            "the output limit was raised to {limit} tokens, the least that the model's API takes"
        ));
    }
    if prompt.is_plain && formats::needs_description(call.dialect, prompt) {
        warnings.push(
            "`response_format` was described in the prompt, because the model's server refused it"
                .into(),
        );
    }
    warnings
}

impl Accepted<'_> {
    async fn next(&mut self) -> Result<ReplyChunk, ModelError> {
        let mut chunk = self.reader.next().await?;
        if !self.new_changes.is_empty() {
            lock(&self.model.learned).remember(self.new_changes.drain(..));
        }
        match (&mut chunk, &mut self.text) {
            (ReplyChunk::Delta(Delta::Text(more)), Some(text)) => text.push_str(more),
            (ReplyChunk::End(end), text) => {
                self.model.discovery.note_reply();
                end.provider_data.origin = self.origin.clone();
                end.warnings.append(&mut self.warnings);
                let is_answer = end.finish == Finish::Stop
                    && end.tool_calls.is_empty()
                    && end.refusal.is_none();
                if let Some(text) = text.take().filter(|_| is_answer)
                    && formats::is_ignored(self.prompt, &text).await
                {
                    lock(&self.model.learned)
                        .remember([Change::lasting(formats::WANTS_DESCRIPTION)]);
                }
            }
            _ => {}
        }
        Ok(chunk)
    }
}

impl ChatModel for HttpModel {
    fn takes_pdfs(&self) -> bool {
        self.endpoint.api != Api::Chat
    }

    fn cache_marks(&self, prompt: &Prompt) -> CacheMarks {
        let discovered = self.discovery.known().map(|info| info.model_info.model);
        let model = discovered.as_ref().or(self.endpoint.model.as_ref());
        cache_marks::longest(prompt, &self.endpoint, model.map_or("", String::as_str))
    }

    fn min_output_tokens(&self) -> Tokens {
        let learned = lock(&self.learned).dialect().api();
        model_api(learned.unwrap_or(self.endpoint.api)).min_output_tokens()
    }

    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        Box::pin(async move {
            let info = self.discovery.model_info(self.client(self.endpoint.api)).await?;
            let caps = [info.max_output_tokens, lock(&self.learned).dialect().output_cap()];
            Ok(ModelInfo { max_output_tokens: caps.into_iter().flatten().min(), ..info })
        })
    }

    fn probe(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        Box::pin(async move {
            let client = self.client(self.endpoint.api);
            let url = self.endpoint.url.route(client.api, model_api(client.api).models_route());
            let response = client.send(client.request(Method::GET, url)?).await?;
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
        let chunks = |accepted: Accepted<'a>| {
            stream::unfold(Box::new(accepted), async |mut call| Some((call.next().await, call)))
                .boxed_local()
        };
        start.map_ok(chunks).boxed_local()
    }

    fn bills_dropped_calls(&self) -> bool {
        let stops = || self.discovery.known().is_some_and(|info| info.stops_when_dropped());
        self.endpoint.bills_dropped_calls.unwrap_or_else(|| !stops())
    }

    fn embed<'a>(
        &'a self,
        texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        embeddings::embed(self.client(Api::Chat), &self.discovery, texts).boxed_local()
    }

    fn transcribe<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        audio::transcribe(self.client(Api::Chat), &self.discovery, recording).boxed_local()
    }

    fn speak<'a>(
        &'a self,
        params: &'a SpeechParams,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        audio::speak(self.client(Api::Chat), &self.discovery, params).boxed_local()
    }

    fn generate_images<'a>(
        &'a self,
        params: &'a ImageParams,
    ) -> LocalBoxFuture<'a, Result<Vec<Picture>, ModelError>> {
        let client = self.client(Api::Chat);
        images::generate_images(client, &self.discovery, &self.refuses_image_format, params)
            .boxed_local()
    }
}
