//! The errors with which a run is refused or fails.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    BudgetExceeded,
    Cancelled,
    /// The resource is busy, or its state does not allow the request.
    Conflict,
    CannotResume,
    ContextLengthExceeded,
    IdempotencyConflict,
    Internal,
    /// The process stopped during a run that cannot resume.
    Interrupted,
    InvalidRequest,
    MaxSteps,
    MemoryOff,
    NoAnswer,
    NoNode,
    NoPrice,
    NotFound,
    ShuttingDown,
    StorageFailed,
    Stuck,
    TooManyRuns,
    UnknownNode,
    /// A goal's agent gave a result that the verifier did not confirm.
    Unverified,
    UpstreamError,
    UpstreamRateLimited,
    UpstreamTimeout,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct RunError {
    pub code: ErrorCode,
    pub message: String,
    /// The request parameter that caused the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub param: Option<String>,
}

impl RunError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), param: None }
    }

    pub fn invalid(param: &str, message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message).about(param)
    }

    pub fn about(mut self, param: &str) -> Self {
        self.param = Some(param.to_owned());
        self
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Conflict, message)
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self::new(
            ErrorCode::NotFound,
            format!("there is no such {what}: {}", crate::excerpt(name, 100)),
        )
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorCode::Cancelled, "the run was cancelled")
    }

    pub fn shutting_down() -> Self {
        Self::new(ErrorCode::ShuttingDown, "the server is shutting down; try again once it is back")
    }

    pub fn no_price(node: &str) -> Self {
        Self::no_price_in(node, "usd_per_million")
    }

    pub fn no_price_in(node: &str, key: &str) -> Self {
        let message = format!(
            "a money budget applies, and node `{node}` has no price; set its `{key}` in the config, or budget in tokens"
        );
        Self::new(ErrorCode::NoPrice, message)
    }

    pub fn cannot_resume(why: &str) -> Self {
        Self::new(ErrorCode::CannotResume, format!("the run cannot resume: {why}. Submit it again"))
    }

    pub fn internal(what: &str) -> Self {
        Self::new(
            ErrorCode::Internal,
            format!("{what}. This is a bug; the server's log has the details"),
        )
    }
}

/// An error in the command line or the config. The process exits with status 2.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);
