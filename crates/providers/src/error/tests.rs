use std::time::Duration;

use ghostswarm_protocol::ports::ModelErrorKind::{self, *};
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::{Value, json};

use super::ErrorResponse;

fn error(status: u16, error: Value) -> ErrorResponse {
    let body = json!({"error": error}).to_string();
    ErrorResponse::of(
        StatusCode::from_u16(status).unwrap(),
        &HeaderMap::new(),
        body.as_bytes(),
        None,
    )
}

fn overflow(window: u64, prompt: Option<u64>) -> ModelErrorKind {
    ContextOverflow { window: Some(window), prompt }
}

#[test]
fn each_error_blames_the_right_party() {
    let wrapped = json!({"error": {"message": "Your credit balance is too low"}}).to_string();
    let rejected = || Rejected { param: None };
    for (status, body, kind) in [
        (
            400,
            json!({"type": "invalid_request_error", "message": "Your credit balance is too low"}),
            Misconfigured,
        ),
        (
            400,
            json!({"message": "Provider returned error", "metadata": {"raw": wrapped}}),
            Misconfigured,
        ),
        (400, json!({"message": "No", "details": [{"reason": "API_KEY_INVALID"}]}), Misconfigured),
        (400, json!("Model Not Exist"), Misconfigured),
        (400, json!("The model `x` does not exist"), Misconfigured),
        (429, json!({"message": "No", "code": "insufficient_quota"}), Misconfigured),
        (400, json!("You have run out of prepaid tokens"), Misconfigured),
        (400, json!("The key in this request's header was revoked"), Misconfigured),
        (400, json!("We could not find a model for this prompt"), Misconfigured),
        (400, json!("Your plan has no image input"), Unclear { param: None }),
        (400, json!("Invalid schema: `balance` has exceeded its depth"), rejected()),
        (403, json!("Your input was flagged for violence"), rejected()),
        (403, json!("A keyword goes against our usage policies"), rejected()),
        (403, json!({"message": "No", "metadata": {"flagged_input": "x"}}), rejected()),
        (404, json!("None of this model's providers supports tools"), ToolsUnsupported),
        (400, json!("Invalid 'tools': array too long"), rejected()),
        (400, json!("Too many strict tools (21)"), rejected()),
        (
            400,
            json!("Temperature must be at most 2"),
            Rejected { param: Some("temperature".into()) },
        ),
        (400, json!("Unknown parameter: context_length, in the prompt"), rejected()),
        (404, json!("File not found: file_1"), rejected()),
        (400, json!("Something went wrong"), Unclear { param: None }),
        (400, json!("gemma does not support tools"), ToolsUnsupported),
        (404, json!("No endpoints found that support tool use"), ToolsUnsupported),
        (400, json!({"message": "No", "code": "tool_use_failed"}), MalformedCall),
        (500, json!("Context size has been exceeded."), CacheFull),
        (200, json!({"code": 500, "message": "Context size has been exceeded."}), CacheFull),
        (200, json!({"type": "overloaded_error", "message": "No"}), Busy { retry_after: None }),
        (200, json!({"code": 429, "message": "No"}), RateLimited { retry_after: None }),
        (200, json!({"code": 502, "message": "No"}), BadReply),
    ] {
        assert_eq!(error(status, body.clone()).kind(true), kind, "{body}");
    }
}

#[test]
fn an_overflow_gives_the_window_in_each_servers_wording() {
    let unknown = ContextOverflow { window: None, prompt: None };
    for (body, kind) in [
        (
            json!({"message": "No", "type": "exceed_context_size_error", "n_ctx": 2048}),
            overflow(2048, None),
        ),
        (
            json!(
                "This model's maximum context length is 4096 tokens. You requested 9000 (808 in the messages, 8192 for max_tokens)"
            ),
            overflow(4096, Some(808)),
        ),
        (
            json!("prompt is too long: 210000 tokens > 200000 maximum"),
            overflow(200_000, Some(210_000)),
        ),
        (
            json!("input length and `max_tokens` exceed context limit: 190000 + 32768 > 200000"),
            overflow(200_000, Some(190_000)),
        ),
        (json!("The maximum context length is 128,000 tokens, sorry."), overflow(128_000, None)),
        (
            json!({"code": "3051", "message": "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length"}),
            overflow(32_768, Some(40_000)),
        ),
        (
            json!("Your conversation of 9000 tokens is longer than the 8192 we take"),
            overflow(8192, None),
        ),
        (json!("The prompt has 5000 tokens, and we take only 4096"), overflow(4096, None)),
        (json!("This conversation is too long for the model"), unknown.clone()),
        (json!("Error code 1261: the input of 9000 tokens is too long"), unknown.clone()),
        (json!({"message": "Too long.", "code": "context_length_exceeded"}), unknown),
    ] {
        let error = error(400, body.clone());
        assert_eq!((error.kind(false), error.output_cap(32_768)), (kind, None), "{body}");
    }
}

#[test]
fn a_limit_that_is_too_large_gives_a_lower_one() {
    for (message, cap) in [
        (
            "max_tokens is too large: 32768. gpt-4-1106 supports at most 4096 completion tokens",
            Some(4096),
        ),
        (
            "max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens",
            Some(8192),
        ),
        (
            "maxOutputTokens is 32768 but the range is from 1 (inclusive) to 8193 (exclusive)",
            Some(8192),
        ),
        ("max_tokens is too large", Some(16_384)),
        ("Invalid value for max_tokens", Some(16_384)),
        (
            "`max_tokens` must be less than `8192`, which is less than the `context_window`",
            Some(8192),
        ),
        ("max_tokens must be at least 16", None),
    ] {
        assert_eq!(error(400, json!(message)).output_cap(32_768), cap, "{message}");
    }
    let groq = error(
        413,
        json!("Request too large on tokens per minute (TPM): Limit 6000, Requested 9000"),
    );
    assert_eq!(groq.output_within_rate_limit(8192), Some(5072));
    assert_eq!(
        (groq.output_within_rate_limit(100), groq.kind(false)),
        (None, overflow(6000, None))
    );
    for (message, lower) in [
        ("A request of 9000 tokens is over your 6000 tokens a minute", 5072),
        ("This request is over your TPM of 6000", 3000),
        ("Too large for your tokens per minute", 4096),
    ] {
        assert_eq!(error(413, json!(message)).output_within_rate_limit(8192), Some(lower));
    }
}

#[test]
fn a_wait_is_read_from_the_body() {
    for (body, millis) in [
        (json!("Please try again in 1m26.5s. Need more tokens?"), 86_500),
        (json!("Please try again in 250ms."), 250),
        (json!("10 calls in 1 minute. The limit resets in about 3 seconds."), 3000),
        (json!({"message": "Slow down", "retryAfterMs": 1500}), 1500),
        (
            json!({"message": "No", "metadata": {"raw": "Slow down", "headers": {"Retry-After": "4"}}}),
            4000,
        ),
        (json!("Please retry after 20 seconds."), 20_000),
        (json!({"message": "Slow down", "details": [{"retryDelay": "7s"}]}), 7000),
    ] {
        let retry_after = Some(Duration::from_millis(millis));
        assert_eq!(error(429, body).kind(false), RateLimited { retry_after });
    }
}

#[test]
fn a_field_is_found_in_pydantics_list_but_not_in_the_value_that_it_quotes() {
    let field =
        json!({"loc": ["body", "top_k"], "msg": "Extra inputs are not permitted", "input": "seed"});
    let error = error(422, json!({"message": {"detail": [field]}}));
    assert!(error.rejects_param("top_k") && error.is_about("generationConfig.topK"));
    assert!(!error.is_about("seed"));
}
