//! The codes and wordings by which servers report each cause of an error. All are in lower case.

/// What went wrong, in more detail than the caller needs, so that the advice can be exact.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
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
pub(super) const CODES: [(Cause, &[&str]); 6] = [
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
pub(super) const STATUSES: [(u16, &[&str]); 6] = [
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
pub(super) const NODE_PHRASES: [(Cause, &[&str]); 5] = [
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
            "key limit exceeded",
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
            "no model named",
            "not find model",
            "not find a model",
            "not find the model",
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
/// A refusal in other words is the node's fault if it has one of a cause's subjects, and says that
/// something is wrong with it.
pub(super) const NODE_WORDS: [(Cause, &[&str], &[&str]); 3] = [
    (
        Cause::Credit,
        &[
            "credit",
            "credits",
            "balance",
            "funds",
            "quota",
            "billing",
            "payment",
            "subscription",
            "prepaid",
            "trial",
        ],
        &[
            "too low",
            "insufficient",
            "exhausted",
            "depleted",
            "out of",
            "run out",
            "used up",
            "exceeded",
            "expired",
            "reached",
            "not enough",
            "no remaining",
            "overdue",
            "top up",
            "has ended",
            "inactive",
        ],
    ),
    (
        Cause::Key,
        &["key", "apikey", "api_key", "credentials"],
        &["expired", "revoked", "leaked", "deactivated", "been disabled", "unauthorized"],
    ),
    (
        Cause::Access,
        &["account", "organization", "workspace"],
        &["suspended", "deactivated", "is disabled", "banned"],
    ),
];
/// A refusal with one of these words may be about the node's account, whatever else it names.
pub(super) const ACCOUNT_WORDS: [&str; 12] = [
    "account",
    "organization",
    "workspace",
    "billing",
    "credit",
    "credits",
    "balance",
    "funds",
    "quota",
    "subscription",
    "plan",
    "tier",
];
/// These words report a missing model when the message begins by naming one.
pub(super) const MISSING_PHRASES: [&str; 11] = [
    "does not exist",
    "doesn't exist",
    "is unknown",
    "not recogni",
    "retired",
    "not served",
    "not deployed",
    "not found",
    "no longer",
    "is not available",
    "has been deprecated",
];
pub(super) const FLAGGED_PHRASES: [&str; 14] = [
    "usage polic",
    "safety polic",
    "safety system",
    "safety filter",
    "content filter",
    "guardrail",
    "prompt injection",
    "flagged",
    "moderation",
    "content policy",
    "content management policy",
    "usage guidelines",
    "content exists risk",
    "sensitive content",
];
/// llama.cpp says this when the calls in its slots have together filled the cache that they share.
pub(super) const CACHE_FULL_PHRASES: [&str; 6] = [
    "context size has been exceeded",
    "space in the kv cache",
    "kv cache full",
    "kv slot",
    "failed to find a memory slot",
    "kv cache is full",
];
pub(super) const MALFORMED_CALL_PHRASES: [&str; 5] = [
    "error parsing tool call",
    "failed to parse tool call",
    "failed to call a function",
    "failed to generate tool",
    "does not match the expected",
];
pub(super) const NO_TOOLS_PHRASES: [&str; 10] = [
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
pub(super) const NO_FEATURE_PHRASES: [&str; 4] =
    ["support image", "input is not supported", "endpoints found that", "not a multimodal model"];
/// With 403 or 404, these words mean that the request refers to something that is not there.
pub(super) const MISSING_ITEM_PHRASES: [&str; 7] = [
    "file not found",
    "the file ",
    "no such file",
    "file with id",
    "item with id",
    "previous response",
    "cachedcontent",
];

pub(super) const UNSUPPORTED_PHRASES: [&str; 12] = [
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
pub(super) const BAD_VALUE_PHRASES: [&str; 12] = [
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
pub(super) const REQUEST_PARTS: [&str; 27] = [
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
pub(super) const CLIENT_PARAMS: [&str; 11] = [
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
