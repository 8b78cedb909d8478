//! The port to a model that chats, embeds, transcribes, speaks or generates images.

use std::time::Duration;

use futures_util::{future::LocalBoxFuture, stream::LocalBoxStream};

pub use crate::spend::TokenCounts;
use crate::{
    Audio, CacheMarks, Delta, Finish, ImageParams, Picture, Price, Prompt, ProviderData, Recording,
    ReplyDetails, SpeechParams, Tokens, ToolCall, Transcript,
};

/// One model on one server. An implementation needs only the methods that its pool calls.
pub trait ChatModel: Send + Sync {
    /// Returns what the server reports about itself, without a model call. It is called before
    /// every call, so it must be cheap once the answer is known.
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>>;

    /// Checks that the server is reachable and accepts the key, without a call that costs anything.
    /// `ghostswarm doctor` tests speech and image nodes with it. Override the default if the
    /// model's information can be had from a server that would refuse the key.
    fn probe(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        self.model_info()
    }

    /// Starts a reply of at most `limit` tokens. Dropping the future or the stream ends the call.
    fn call<'a>(
        &'a self,
        _prompt: &'a Prompt,
        _limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<ReplyStream<'a>, ModelError>> {
        unsupported("cannot chat")
    }

    /// Whether the model's API takes a PDF in a prompt as a matter of course.
    fn takes_pdfs(&self) -> bool {
        false
    }

    /// The cache marks that a call with this prompt may carry.
    fn cache_marks(&self, _prompt: &Prompt) -> CacheMarks {
        CacheMarks::None
    }

    /// The lowest output limit that the model's API takes.
    fn min_output_tokens(&self) -> Tokens {
        1
    }

    /// Whether a reply that we drop may still be written, and billed, up to its limit. That is
    /// assumed of every model that is not known to stop.
    fn bills_dropped_calls(&self) -> bool {
        true
    }

    /// Embeds texts. Only nodes of pool `embedding` are asked to.
    fn embed<'a>(
        &'a self,
        _texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        unsupported("cannot embed")
    }

    /// Turns speech into text. Only nodes of pool `speech` are asked to.
    fn transcribe<'a>(
        &'a self,
        _recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        unsupported("cannot transcribe")
    }

    /// Turns text into speech. Only nodes of pool `speech` are asked to.
    fn speak<'a>(
        &'a self,
        _params: &'a SpeechParams,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        unsupported("cannot speak")
    }

    /// Generates at most the requested number of images. Only nodes of pool `image` are asked to.
    fn generate_images<'a>(
        &'a self,
        _params: &'a ImageParams,
    ) -> LocalBoxFuture<'a, Result<Vec<Picture>, ModelError>> {
        unsupported("cannot draw")
    }
}

fn unsupported<'a, T>(why: &'static str) -> LocalBoxFuture<'a, Result<T, ModelError>> {
    Box::pin(async move { Err(ModelError::new(ModelErrorKind::Misconfigured, why)) })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Embedded {
    /// One vector for each text, in the same order.
    pub vectors: Vec<Vec<f32>>,
    pub tokens: Option<Tokens>,
}

/// A streamed reply: deltas, then one `End`. If the stream stops before its `End`, the call has
/// failed.
pub type ReplyStream<'a> = LocalBoxStream<'a, Result<ReplyChunk, ModelError>>;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "chunks are passed on one at a time, never stored")]
pub enum ReplyChunk {
    Delta(Delta),
    /// This many bytes of tool calls arrived. They are charged if the call is cut off.
    ToolBytes(usize),
    End(ReplyEnd),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplyEnd {
    pub finish: Finish,
    pub tool_calls: Vec<ToolCall>,
    /// If the reply calls tools, this is sent back with it in the next prompt.
    pub provider_data: ProviderData,
    /// The model's reason for declining to answer, if its API reports that apart from the text.
    pub refusal: Option<String>,
    /// The stop sequence that ended the reply, if the server names it.
    pub stop_sequence: Option<String>,
    /// What the provider left out of the request or changed in it, in words for the client.
    pub warnings: Vec<String>,
    pub usage: Option<TokenCounts>,
    /// The mean log-probability of the reply's tokens, if the server gave them.
    pub logprob: Option<f64>,
    pub details: ReplyDetails,
}

/// A model server's name for its model, and its limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelInfo {
    pub model: String,
    /// How many calls the server takes at once.
    pub slots: Option<usize>,
    pub context_tokens: Option<Tokens>,
    /// The model's own limit on a reply.
    pub max_output_tokens: Option<Tokens>,
    /// The price that the server lists for the model.
    pub price: Option<Price>,
    /// Whether the server silently drops part of a prompt that exceeds its context window.
    pub truncates: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ModelErrorKind,
    /// The message contains no credentials. It may quote the server, and so the prompt, so keep it
    /// out of logs.
    pub message: String,
    /// What the failed call used, if the server ended the call itself and reported that.
    pub usage: Option<Box<TokenCounts>>,
}

impl ModelError {
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), usage: None }
    }
}

/// The class of a failure, which decides whether and where the call is retried. Its string
/// form labels the call in metrics and traces.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ModelErrorKind {
    /// No connection could be made.
    Unreachable,
    /// The server answered with an error that may be temporary. Nothing was spent.
    Unavailable {
        retry_after: Option<Duration>,
    },
    /// The server is loading or overloaded. Nothing was spent.
    Busy {
        retry_after: Option<Duration>,
    },
    RateLimited {
        retry_after: Option<Duration>,
    },
    /// The server took the call and then stayed silent for too long.
    TimedOut,
    /// The server took the call, and its reply was cut off or unreadable.
    #[strum(serialize = "broken")]
    BadReply,
    /// Trying this node again cannot help: a wrong key or model, or a spent quota.
    Misconfigured,
    /// The request itself is invalid, so no other node would accept it either.
    Rejected {
        param: Option<String>,
    },
    /// The server refused the request, and its error does not tell whose fault that is.
    Unclear {
        param: Option<String>,
    },
    /// The calls in flight have together filled a cache that the server's slots share.
    CacheFull,
    /// The model wrote a tool call that the server could not read. The reply may be billed.
    MalformedCall,
    /// The model does not accept tool declarations.
    ToolsUnsupported,
    /// The prompt and the output limit do not fit the context window. The fields hold the sizes of
    /// the window and of the prompt, where they are known.
    #[strum(serialize = "overflow")]
    ContextOverflow {
        window: Option<Tokens>,
        prompt: Option<Tokens>,
    },
}

impl ModelErrorKind {
    pub fn as_str(&self) -> &'static str {
        self.into()
    }
}
