//! A model: one that chats, or that embeds, transcribes, speaks or draws.

use std::time::Duration;

use futures_util::{future::LocalBoxFuture, stream::LocalBoxStream};

use crate::{
    Audio, Delta, Extra, Finish, ImageParams, Picture, Prompt, Recording, Tokens, ToolCall,
    Transcript, Utterance,
};

/// One model on one server. It needs only the calls that its pool makes.
pub trait ChatModel: Send + Sync {
    /// What the server says about itself. Asked before every call, so it must be cheap once
    /// known. It makes no model call.
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>>;

    /// Starts a reply of at most `limit` tokens. Dropping the future or the stream ends the call.
    fn call<'a>(
        &'a self,
        _prompt: &'a Prompt,
        _limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<Pieces<'a>, ModelError>> {
        unable("cannot chat")
    }

    /// Whether a reply that we drop may still be written, and billed, up to its limit. That is
    /// assumed of every model that is not known to stop.
    fn bills_dropped_calls(&self) -> bool {
        true
    }

    /// For a node of pool `embedding`.
    fn embed<'a>(
        &'a self,
        _texts: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Embedded, ModelError>> {
        unable("cannot embed")
    }

    /// For a node of pool `speech`.
    fn transcribe<'a>(
        &'a self,
        _recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        unable("cannot transcribe")
    }

    /// For a node of pool `speech`.
    fn speak<'a>(
        &'a self,
        _utterance: &'a Utterance,
    ) -> LocalBoxFuture<'a, Result<Audio, ModelError>> {
        unable("cannot speak")
    }

    /// For a node of pool `image`. It gives no more pictures than were asked for.
    fn draw<'a>(
        &'a self,
        _commission: &'a ImageParams,
    ) -> LocalBoxFuture<'a, Result<Vec<Picture>, ModelError>> {
        unable("cannot draw")
    }
}

fn unable<'a, T>(why: &'static str) -> LocalBoxFuture<'a, Result<T, ModelError>> {
    Box::pin(async move { Err(ModelError::new(Fault::Misconfigured, why)) })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Embedded {
    /// In the order of the texts.
    pub vectors: Vec<Vec<f32>>,
    pub tokens: Option<Tokens>,
}

/// Deltas, then one `End`. A stream that stops short of its `End` is a failed call.
pub type Pieces<'a> = LocalBoxStream<'a, Result<Piece, ModelError>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Delta(Delta),
    /// This many bytes of tool calls arrived. They are charged if the call is cut off.
    ToolBytes(usize),
    End(Ending),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ending {
    pub finish: Finish,
    pub tool_calls: Vec<ToolCall>,
    /// The server's own fields, to send back if the reply turns out to call tools.
    pub extra: Extra,
    pub usage: Option<Counted>,
    /// The mean log-probability of the reply's tokens, if the server gave them.
    pub logprob: Option<f64>,
}

/// Token counts as a server reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counted {
    pub prompt: Tokens,
    pub completion: Tokens,
    /// Prompt tokens that came from a cache. Servers differ on whether `prompt` includes them.
    pub cached: Tokens,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub model: String,
    /// How many calls the server takes at once.
    pub slots: Option<usize>,
    pub context_tokens: Option<Tokens>,
    /// The server drops part of a prompt that is over its window, and gives no error.
    pub truncates: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub fault: Fault,
    /// Free of credentials. It may quote the server, and so the prompt: keep it out of logs.
    pub message: String,
}

impl ModelError {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self {
            fault,
            message: message.into(),
        }
    }
}

/// What went wrong, as far as it decides what to do next.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// No connection could be made.
    Unreachable,
    /// The server answered with an error that may pass. Nothing was spent.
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
    Broken,
    /// Trying this node again cannot help: a wrong key or model, or a spent quota.
    Misconfigured,
    /// The request is at fault, so no other node would take it either.
    Rejected {
        param: Option<String>,
    },
    ToolsUnsupported,
    Overflow {
        window: Option<Tokens>,
        prompt: Option<Tokens>,
    },
}

impl Fault {
    pub fn as_str(&self) -> &'static str {
        self.into()
    }
}
