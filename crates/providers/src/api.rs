//! What an API must supply: the request for a prompt, a decoder for the reply, and its model list.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Api, Extra, Prompt, Sampling, Tokens,
    ports::{ModelError, ModelInfo, ReplyChunk, ReplyEnd},
};
use reqwest::Url;
use serde_json::{Value, value::RawValue};

use crate::{
    Endpoint,
    dialect::{Change, Dialect},
    error::ErrorResponse,
    model_list,
};

/// The translation between neutral prompts and one API. It has no state and makes no request.
pub(crate) trait ModelApi: Sync {
    /// The header that usually carries the key. In `authorization` the key follows `Bearer`.
    fn key_header(&self) -> &'static str {
        "authorization"
    }

    /// The headers that every request needs. Their names are in lower case.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The lowest output limit that the API takes.
    fn min_output_tokens(&self) -> Tokens {
        1
    }

    fn request(&self, call: &Call<'_>) -> Result<Request, ModelError>;

    fn decoder(&self, call: &Call<'_>) -> Box<dyn Decoder>;

    /// Where the fields that a client of another API passes through belong in this API's body, as
    /// pairs of a name and a dotted path. An empty path means that `request` translates the field
    /// itself. Any other field is left out, with a warning.
    fn counterparts(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The fields that `request` reads from `extra_body` and from the client, and writes itself.
    fn rewritten_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns a change that may get a refused call accepted. It is needed only for refusals that
    /// are particular to the API, and is asked before the shared rules in `adapt.rs`.
    fn adapt(&self, _error: &ErrorResponse, _call: &Call<'_>) -> Option<Change> {
        None
    }

    /// The route that lists the models, with its query.
    fn models_route(&self) -> &'static str {
        "/models"
    }

    /// Reads the list of models. Each is named as a node's `model` would name it.
    fn models(&self, list: &Value) -> Vec<ModelInfo> {
        model_list::read(list)
    }
}

/// One attempt at a call, already adapted to what is known of the node.
pub(crate) struct Call<'a> {
    pub api: Api,
    pub endpoint: &'a Endpoint,
    pub model: &'a str,
    /// The messages and tools. They hold only provider data and call ids that the node accepts.
    pub prompt: &'a Prompt,
    /// The options to send, in place of `prompt.sampling`. Its `response_format` is set only if the
    /// server is to enforce it.
    pub sampling: Sampling,
    pub limit: Tokens,
    pub stream: bool,
    pub dialect: &'a Dialect,
}

impl Call<'_> {
    /// Returns the URL of a route under the API's versioned root. The route may have a query.
    pub fn url(&self, route: &str) -> Url {
        self.endpoint.url.route(self.api, route)
    }

    /// Whether a [`Change::Flag`] of this name is in force.
    pub fn has(&self, flag: &'static str) -> bool {
        self.dialect.has(flag)
    }

    /// Returns a warning for each of these options of [`Sampling`] that the client set. A penalty of
    /// 0 changes nothing, so it needs none.
    pub fn unsupported(&self, options: &[&str]) -> Vec<String> {
        let Sampling { seed, presence_penalty, frequency_penalty, .. } = self.sampling;
        let Sampling { logit_bias, reasoning_effort, verbosity, .. } = &self.sampling;
        let given = [
            ("seed", seed.is_some()),
            ("presence_penalty", presence_penalty.is_some_and(|it| it != 0.0)),
            ("frequency_penalty", frequency_penalty.is_some_and(|it| it != 0.0)),
            ("logit_bias", logit_bias.is_some()),
            ("reasoning_effort", reasoning_effort.is_some()),
            ("verbosity", verbosity.is_some()),
        ];
        let lost = given.into_iter().filter(|(name, is_set)| *is_set && options.contains(name));
        lost.map(|(name, _)| format!("`{name}` was left out, because the model does not take it"))
            .collect()
    }
}

/// A request for a reply. The node's `extra_body` and the client's passed-through fields are added
/// to it later, and do not replace what it sets.
pub(crate) struct Request {
    pub url: Url,
    pub fields: Extra,
    /// Large fields that are already serialised, such as the messages.
    pub raw: Vec<(&'static str, Box<RawValue>)>,
    /// The dotted paths of the client's options that the call can do without. If the node refuses
    /// one, the call is sent again without it, and the client is warned. A path may be absent.
    pub optional: Vec<&'static str>,
    /// The same for fields that no client asked for, so that leaving them out needs no warning.
    pub hints: Vec<&'static str>,
    /// Headers for this request alone. The node's own `headers` replace them.
    pub headers: Vec<(&'static str, String)>,
    /// What the translation left out or changed, in words for the client.
    pub warnings: Vec<String>,
}

impl Request {
    pub fn new(url: Url, fields: Extra) -> Self {
        Self {
            url,
            fields,
            raw: Vec::new(),
            optional: Vec::new(),
            hints: Vec::new(),
            headers: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// Builds one reply from the events of a stream, or from a whole body. A server may send either,
/// whichever was asked for.
pub(crate) trait Decoder {
    /// Reads the data of one event. Keep-alives and `[DONE]` never get here.
    fn event(&mut self, data: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError>;

    /// Reads a body that is one JSON value.
    fn whole(&mut self, body: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        self.event(body, out)
    }

    /// Whether the reply is complete, so that at most its usage is still to come.
    fn is_finished(&self) -> bool;

    /// Ends the reply. `saw_done` says whether the stream ended in `[DONE]`. The caller sets the
    /// origin, adds the request's warnings, and gives an id to each call that has none of its own.
    fn end(&mut self, saw_done: bool) -> Result<ReplyEnd, DecodeError>;
}

#[derive(Debug)]
pub(crate) enum DecodeError {
    /// The data is no part of a reply. It is classified as an error response, which may have its
    /// error object at the top, in `error` or in `response.error`.
    NotAReply,
    Failed(ModelError),
}

impl From<serde_json::Error> for DecodeError {
    fn from(_: serde_json::Error) -> Self {
        Self::NotAReply
    }
}

impl From<ModelError> for DecodeError {
    fn from(error: ModelError) -> Self {
        Self::Failed(error)
    }
}
