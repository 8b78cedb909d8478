//! Decides whose fault an error is. Codes come first, then the status, and the wording only where
//! those leave it open.

use ghostswarm_protocol::{
    excerpt,
    ports::{ModelError, ModelErrorKind},
};

use super::response::ErrorResponse;

const QUOTED_CHARS: usize = 400;

/// What went wrong, in more detail than the caller needs, so that the advice can be exact.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Key,
    Credit,
    Model,
    /// The account may not use the model, or may not use it from here.
    Access,
    RateLimit,
    Busy,
    Down,
    GatewayTimeout,
    CacheFull,
    MalformedCall,
    Overflow,
    NoTools,
    /// A content filter stopped the request.
    Flagged,
    Request,
    Unclear,
    /// The server accepted the call, and then sent something other than a reply.
    BadReply,
}

/// Codes that mean the same with any status.
const CODES: [(Cause, &[&str]); 6] = [
    (
        Cause::Key,
        &[
            "invalid_api_key",
            "api_key_invalid",
            "api_key_expired",
            "authentication_error",
            "invalid_authentication_error",
            "unauthenticated",
            "wrong_api_key",
            "token_expired",
        ],
    ),
    (
        Cause::Credit,
        &[
            "insufficient_quota",
            "billing_error",
            "billing_hard_limit_reached",
            "billing_not_active",
            "billing_disabled",
            "insufficient_balance",
            "insufficient_credits",
            "exceeded_current_quota_error",
            "budget_exceeded",
            "usage_limit_reached",
            "arrearage",
        ],
    ),
    (
        Cause::Model,
        &[
            "model_not_found",
            "invalid_model",
            "unknown_model",
            "model_decommissioned",
            "model_deprecated",
            "model_not_available",
            "model_not_supported",
            "deploymentnotfound",
        ],
    ),
    (
        Cause::Access,
        &[
            "unsupported_country_region_territory",
            "account_deactivated",
            "organization_restricted",
            "model_terms_required",
            "service_disabled",
            "failed_precondition",
            "operationnotsupported",
        ],
    ),
    (Cause::MalformedCall, &["tool_use_failed", "json_validate_failed", "output_parse_failed"]),
    (
        Cause::Flagged,
        &[
            "content_filter",
            "content_policy_violation",
            "responsibleaipolicyviolation",
            "moderation_blocked",
            "invalid_prompt",
            "data_inspection_failed",
        ],
    ),
];

/// The status that a code stands for, in an error that arrives after the status 200.
const STATUSES: [(u16, &[&str]); 6] = [
    (429, &["rate_limit_error", "rate_limit_exceeded", "resource_exhausted", "too_many_requests"]),
    (
        503,
        &[
            "overloaded_error",
            "server_is_overloaded",
            "unavailable",
            "unavailable_error",
            "slow_down",
        ],
    ),
    (504, &["deadline_exceeded", "timeout_error"]),
    (404, &["not_found_error", "not_found"]),
    (403, &["permission_error", "permission_denied"]),
    (
        400,
        &[
            "invalid_request_error",
            "invalid_argument",
            "badrequesterror",
            "invalid_value",
            "invalid_image",
        ],
    ),
];

/// The wording of faults that are the node's, although servers answer them with 400 or the like.
const NODE_PHRASES: [(Cause, &[&str]); 5] = [
    (
        Cause::Credit,
        &[
            "credit balance",
            "insufficient balance",
            "insufficient credit",
            "insufficient funds",
            "out of credit",
            "no credit",
            "more credits",
            "available credits",
            "not enough credit",
            "payment required",
            "spending limit",
            "api usage limits",
            "budget has been exceeded",
            "please recharge",
        ],
    ),
    (
        Cause::Key,
        &[
            "api key not valid",
            "invalid api key",
            "incorrect api key",
            "api key is invalid",
            "api key expired",
            "invalid x-api-key",
            "missing api key",
            "authentication fail",
        ],
    ),
    (
        Cause::Model,
        &[
            "not a valid model",
            "invalid model",
            "unknown model",
            "no such model",
            "model not found",
            "model not exist",
            "model does not exist",
            "unsupported model",
            "model is not supported",
            "supported api model names",
            "model identifier is invalid",
            "decommissioned",
            "no models loaded",
            "not a chat model",
        ],
    ),
    (
        Cause::Access,
        &[
            "location is not supported",
            "organization has been disabled",
            "account has been",
            "not have access to",
            "must be verified",
        ],
    ),
    (
        Cause::Busy,
        &["overloaded", "over capacity", "at capacity", "loading model", "currently loading"],
    ),
];
/// These words report a missing model when the message begins by naming one.
const MISSING_PHRASES: [&str; 5] =
    ["does not exist", "not found", "no longer", "is not available", "has been deprecated"];
const FLAGGED_PHRASES: [&str; 7] = [
    "flagged",
    "moderation",
    "content policy",
    "content management policy",
    "usage guidelines",
    "content exists risk",
    "sensitive content",
];
/// llama.cpp says this when the calls in its slots have together filled the cache that they share.
const CACHE_FULL_PHRASES: [&str; 3] =
    ["context size has been exceeded", "failed to find a memory slot", "kv cache is full"];
const MALFORMED_CALL_PHRASES: [&str; 5] = [
    "error parsing tool call",
    "failed to parse tool call",
    "failed to call a function",
    "failed to generate tool",
    "does not match the expected",
];
const NO_TOOLS_PHRASES: [&str; 10] = [
    "--jinja",
    "--enable-auto-tool-choice",
    "support tool use",
    "support tool calling",
    "support function calling",
    "tool use is not supported",
    "tool calling is not supported",
    "`tool calling` is not supported",
    "function calling is not enabled",
    "function calling is not supported",
];
/// These words mean that this model lacks something that another model may have.
const NO_FEATURE_PHRASES: [&str; 4] =
    ["support image", "input is not supported", "endpoints found that", "not a multimodal model"];
/// With 403 or 404, these words mean that the request refers to something that is not there.
const MISSING_ITEM_PHRASES: [&str; 7] = [
    "file not found",
    "the file ",
    "no such file",
    "file with id",
    "item with id",
    "previous response",
    "cachedcontent",
];

const UNSUPPORTED_PHRASES: [&str; 12] = [
    "unsupported",
    "not support",
    "n't support",
    "unknown",
    "unrecogni",
    "not permitted",
    "not allowed",
    "not enabled",
    "not available",
    "deprecated",
    "cannot both",
    "instead",
];
const BAD_VALUE_PHRASES: [&str; 12] = [
    "too ",
    "maximum",
    "minimum",
    "at least",
    "at most",
    " than ",
    "must",
    "expected a",
    "empty",
    "duplicate",
    "unique",
    "invalid value",
];
/// An error that names one of these parts of a request has found fault with the request.
const REQUEST_PARTS: [&str; 27] = [
    "message",
    "content",
    "role",
    "input",
    "prompt",
    "system",
    "tool",
    "function",
    "schema",
    "grammar",
    "json",
    "image",
    "audio",
    "file",
    "document",
    "url",
    "thinking",
    "signature",
    "reasoning",
    "effort",
    "logprobs",
    "tokens",
    "field",
    "cache",
    "valid range",
    "prefill",
    "turn ",
];
/// The parameters that a client can set, for naming the one that a server refuses.
const CLIENT_PARAMS: [&str; 11] = [
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "reasoning_effort",
    "response_format",
    "tool_choice",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
];

impl ErrorResponse {
    /// Whether the server calls the request invalid, for a reason other than its size or the node.
    pub fn is_invalid(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 422) && self.is_refusal()
    }

    /// Whether the server may accept the request in another form. Some servers report a field that
    /// they cannot honour with 403, 404 or 500.
    pub fn is_refusal(&self) -> bool {
        let is_final = self.cause_in_codes().is_some()
            || self.says(&CACHE_FULL_PHRASES)
            || self.overflow().is_some();
        matches!(self.status.as_u16(), 400 | 403 | 404 | 422 | 500 | 501) && !is_final
    }

    /// Whether the server rejected the request because of `param`.
    pub fn is_about(&self, param: &str) -> bool {
        self.position_of(param).is_some() && self.is_invalid()
    }

    /// Whether the server does not support `param` at all, as opposed to this value of it.
    pub fn rejects_param(&self, param: &str) -> bool {
        self.is_about(param) && (self.says_unsupported() || !self.says(&BAD_VALUE_PHRASES))
    }

    pub fn says_unsupported(&self) -> bool {
        UNSUPPORTED_PHRASES.iter().any(|phrase| self.mentions(phrase))
    }

    /// Whether the server objects to the request with any of these phrases, in lower case.
    pub fn complains_of(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.mentions(phrase)) && self.is_refusal()
    }

    pub fn kind(&self, sent_tools: bool) -> ModelErrorKind {
        let retry_after = self.retry_after;
        match self.cause(sent_tools) {
            Cause::Key | Cause::Credit | Cause::Model | Cause::Access => {
                ModelErrorKind::Misconfigured
            }
            Cause::RateLimit => ModelErrorKind::RateLimited { retry_after },
            Cause::Busy => ModelErrorKind::Busy { retry_after },
            Cause::Down => ModelErrorKind::Unavailable { retry_after },
            // The model behind the gateway may still write the reply, and bill it.
            Cause::GatewayTimeout => ModelErrorKind::TimedOut,
            Cause::CacheFull => ModelErrorKind::CacheFull,
            Cause::MalformedCall => ModelErrorKind::MalformedCall,
            Cause::Overflow => self.overflow().unwrap_or(ModelErrorKind::ContextOverflow {
                window: self.over_rate_limit().map(|(allowed, _)| allowed),
                prompt: None,
            }),
            Cause::NoTools => ModelErrorKind::ToolsUnsupported,
            Cause::Flagged | Cause::Request => {
                ModelErrorKind::Rejected { param: self.refused_param() }
            }
            Cause::Unclear => ModelErrorKind::Unclear { param: self.refused_param() },
            Cause::BadReply => ModelErrorKind::BadReply,
        }
    }

    pub fn into_error(self, model: &str, sent_tools: bool) -> ModelError {
        let (status, kind) = (self.status, self.kind(sent_tools));
        let opening = if status.is_success() {
            "sent no reply but".to_owned()
        } else {
            format!("answered {status}")
        };
        let advice = match self.cause(sent_tools) {
            // The server's message is left out, because it may quote part of the key.
            Cause::Key => {
                let advice = "check its key (`key_env`, or GHOST_UPSTREAM_KEY)";
                return ModelError::new(kind, format!("answered {status}; {advice}"));
            }
            Cause::Credit => "; its quota or credit is spent".to_owned(),
            Cause::Model => format!("; check its `url`, and that it serves the model `{model}`"),
            Cause::Access => "; check what its key and account may use".to_owned(),
            Cause::Overflow => "; shorten the messages".to_owned(),
            _ => String::new(),
        };
        let message = excerpt(&self.message, QUOTED_CHARS);
        ModelError::new(kind, format!("{opening}: {}{advice}", message.trim_end_matches('.')))
    }

    /// Converts the error of a request that held no client input, such as a request for the list of
    /// models.
    pub fn into_listing_error(self) -> ModelError {
        let is_explained = matches!(self.cause(false), Cause::Key | Cause::Credit | Cause::Access);
        if is_explained || matches!(self.status.as_u16(), 429 | 500 | 502..) {
            return self.into_error("", false);
        }
        let message = format!("answered {}; check its `url`", self.status);
        ModelError::new(ModelErrorKind::Misconfigured, message)
    }

    fn cause(&self, sent_tools: bool) -> Cause {
        if let Some(cause) = self.cause_in_codes() {
            return cause;
        }
        let in_words =
            NODE_PHRASES.iter().find(|(_, phrases)| self.says(phrases)).map(|(cause, _)| *cause);
        match self.reported_status() {
            401 => Cause::Key,
            402 => Cause::Credit,
            _ if self.over_rate_limit().is_some() => Cause::Overflow,
            // A limit that lifts by itself may come with advice to buy credit.
            429 if in_words == Some(Cause::Credit) && self.retry_after.is_none() => Cause::Credit,
            429 => Cause::RateLimit,
            504 | 524 => Cause::GatewayTimeout,
            // A prompt that is too long by itself gets 400 from llama.cpp, with the sizes.
            _ if self.says(&CACHE_FULL_PHRASES) && self.error["n_ctx"].is_null() => {
                Cause::CacheFull
            }
            _ if self.overflow().is_some() => Cause::Overflow,
            498 | 503 | 529 => Cause::Busy,
            300..400 | 405 | 410 => Cause::Model,
            _ if sent_tools && self.refuses_tools() => Cause::NoTools,
            400 | 403 | 422 | 451 if self.says(&FLAGGED_PHRASES) => Cause::Flagged,
            404 | 500 if self.says(&NO_FEATURE_PHRASES) => Cause::Unclear,
            403 | 404 if self.says(&MISSING_ITEM_PHRASES) && !self.is_html => Cause::Request,
            404 => Cause::Model,
            403 if self.says(&["key", "token", "credential"]) => in_words.unwrap_or(Cause::Key),
            403 | 451 => in_words.unwrap_or(Cause::Access),
            200..300 | 500 if self.says(&MALFORMED_CALL_PHRASES) => Cause::MalformedCall,
            200..300 => in_words.unwrap_or(Cause::BadReply),
            _ if self.is_html => Cause::Down,
            400 | 413 | 415 | 422 => self.cause_of_invalid(in_words),
            // The server had accepted the call, so it may bill it.
            _ if self.status.is_success() => Cause::BadReply,
            _ => Cause::Down,
        }
    }

    fn cause_in_codes(&self) -> Option<Cause> {
        CODES.iter().find(|(_, codes)| self.has_code(codes)).map(|(cause, _)| *cause)
    }

    /// Returns the status. For an error in a reply, it is the one that the error's codes stand for.
    fn reported_status(&self) -> u16 {
        if !self.status.is_success() {
            return self.status.as_u16();
        }
        let mut numbers = self.codes.iter().filter_map(|code| code.parse().ok());
        let named =
            STATUSES.iter().find(|(_, codes)| self.has_code(codes)).map(|(status, _)| *status);
        numbers.find(|number| (400..600).contains(number)).or(named).unwrap_or(200)
    }

    /// Decides about a status that blames the request, as servers also do for faults of their own.
    fn cause_of_invalid(&self, in_words: Option<Cause>) -> Cause {
        let names_model = self.text.split_whitespace().take(3).any(|word| word.contains("model"));
        match (self.param(), in_words) {
            (Some("model"), _) => Cause::Model,
            (Some(_), _) => Cause::Request,
            (None, Some(cause)) => cause,
            _ if names_model && self.says(&MISSING_PHRASES) => Cause::Model,
            _ if self.says(&MALFORMED_CALL_PHRASES[..4]) => Cause::MalformedCall,
            _ if self.reported_status() == 413 || self.refused_param().is_some() => Cause::Request,
            _ if self.says(&REQUEST_PARTS) => Cause::Request,
            _ => Cause::Unclear,
        }
    }

    fn refused_param(&self) -> Option<String> {
        let named = || CLIENT_PARAMS.into_iter().find(|param| self.is_about(param));
        self.param().or_else(named).map(|param| excerpt(param, 80))
    }

    /// Whether the server supports no tools at all. An error about one tool is the client's to fix.
    fn refuses_tools(&self) -> bool {
        let is_about_detail = ["tools[", "tools.", "schema", "strict", "tool_choice", "reasoning"]
            .iter()
            .any(|phrase| self.mentions(phrase));
        self.says(&NO_TOOLS_PHRASES) || (self.rejects_param("tools") && !is_about_detail)
    }
}
