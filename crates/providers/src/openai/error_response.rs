//! Parses a server's error response, in whichever shape it comes, and classifies it as a
//! `ModelErrorKind`.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Tokens, excerpt,
    ports::{ModelError, ModelErrorKind},
};
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use crate::Endpoint;

const QUOTED_CHARS: usize = 400;
/// A smaller number in a message is a status code or the like, not a count of tokens.
const MIN_TOKEN_LIMIT: Tokens = 128;
const OVERFLOW_PHRASES: [&str; 7] = [
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "prompt is too long",
    "input token count",
];
const UNKNOWN_PHRASES: [&str; 6] =
    ["unsupported", "not support", "unknown", "unrecogni", "not permitted", "instead"];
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
/// The parameters that a client can set, for naming the one that a server refuses.
const CLIENT_PARAMS: [&str; 10] = [
    "temperature",
    "top_p",
    "seed",
    "stop",
    "reasoning_effort",
    "response_format",
    "tool_choice",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
];

pub(super) struct ErrorResponse {
    status: StatusCode,
    retry_after: Option<Duration>,
    /// The error object, where the body is JSON.
    error: Value,
    /// The server's message, with the node's key removed.
    message: String,
    /// The message with the error's type and code, in lower case.
    search_text: String,
    /// Whether the body is an HTML page, which means that a proxy answered in place of the model
    /// server.
    is_html: bool,
}

impl ErrorResponse {
    pub fn of(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        node: Option<&Endpoint>,
    ) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json).clone();
        let text = String::from_utf8_lossy(body);
        let is_html = text.trim_start().starts_with('<');
        let message =
            match [&error["message"], &error["detail"], &error].into_iter().find_map(Value::as_str)
            {
                Some(message) => message.to_owned(),
                None if is_html => describe_page(&text),
                None => text.trim().to_owned(),
            };
        let key = node.and_then(|node| node.key.as_ref()).map(|key| key.expose());
        let keys = node.into_iter().flat_map(|node| node.url.credentials()).chain(key);
        let message = keys.fold(message, |message, key| redact(&message, key));
        let search_text = format!("{message} {} {}", error["type"], error["code"]).to_lowercase();
        Self {
            status,
            retry_after: retry_after(headers),
            error,
            message: excerpt(&message, QUOTED_CHARS),
            search_text,
            is_html,
        }
    }

    /// Whether the server rejected the request because of `param`.
    pub fn is_about(&self, param: &str) -> bool {
        let named = match self.error["param"].as_str().filter(|named| !named.is_empty()) {
            Some(named) => named.split('.').next() == Some(param),
            None => self
                .search_text
                .split(|character: char| !character.is_alphanumeric() && character != '_')
                .any(|word| word == param),
        };
        named && matches!(self.status.as_u16(), 400 | 422) && self.overflow().is_none()
    }

    /// Whether `word` appears anywhere in the error, whatever its status. Some servers reject a
    /// parameter with 403 or 500.
    pub fn mentions(&self, word: &str) -> bool {
        self.search_text.contains(word) || self.error["param"] == word
    }

    /// Whether the server does not support `param` at all, as opposed to this value of it.
    pub fn rejects_param(&self, param: &str) -> bool {
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| self.search_text.contains(phrase));
        self.is_about(param) && (has(&UNKNOWN_PHRASES) || !has(&BAD_VALUE_PHRASES))
    }

    /// Whether the server objects to the request with any of these words. Statuses 500 and 501
    /// count too, because some servers report a format that they cannot enforce as an internal
    /// error.
    pub fn complains_of(&self, words: &[&str]) -> bool {
        matches!(self.status.as_u16(), 400 | 422 | 500 | 501)
            && self.overflow().is_none()
            && words.iter().any(|word| self.mentions(word) || self.is_about(word))
    }

    /// Returns the model's maximum output, if the error says that `limit` exceeds it.
    pub fn output_cap(&self, limit: Tokens) -> Option<Tokens> {
        let about_limit = self.is_about("max_tokens") || self.is_about("max_completion_tokens");
        numbers(&self.message)
            .filter(|number| about_limit && (MIN_TOKEN_LIMIT..limit).contains(number))
            .max()
    }

    pub fn into_error(self, model: &str, sent_tools: bool) -> ModelError {
        let Self { status, retry_after, .. } = self;
        let (kind, advice) = match status.as_u16() {
            // The server's message is left out, because it may quote part of the key.
            401 | 403 => {
                return ModelError::new(
                    ModelErrorKind::Misconfigured,
                    format!("answered {status}; check its key (`key_env`, or GHOST_UPSTREAM_KEY)"),
                );
            }
            _ if status == StatusCode::PAYMENT_REQUIRED
                || self.search_text.contains("insufficient_quota") =>
            {
                (ModelErrorKind::Misconfigured, "; its quota is spent".into())
            }
            429 => (ModelErrorKind::RateLimited { retry_after }, String::new()),
            // A gateway gave up waiting. The model behind it may still write the reply, and bill
            // it.
            504 | 524 => (ModelErrorKind::TimedOut, String::new()),
            _ if let Some(overflow) = self.overflow() => {
                (overflow, "; shorten the messages".into())
            }
            300..400 | 404 | 405 => (
                ModelErrorKind::Misconfigured,
                format!("; check its `url`, and that it serves the model `{model}`"),
            ),
            200..300 => (ModelErrorKind::BadReply, String::new()),
            503 | 529 => (ModelErrorKind::Busy { retry_after }, String::new()),
            _ if self.is_html => (ModelErrorKind::Unavailable { retry_after }, String::new()),
            _ if sent_tools && self.refuses_tools() => {
                (ModelErrorKind::ToolsUnsupported, String::new())
            }
            400 | 413 | 422 => (ModelErrorKind::Rejected { param: self.param() }, String::new()),
            _ => (ModelErrorKind::Unavailable { retry_after }, String::new()),
        };
        let opening = if status.is_success() {
            "sent no reply but".to_owned()
        } else {
            format!("answered {status}")
        };
        ModelError::new(kind, format!("{opening}: {}{advice}", self.message.trim_end_matches('.')))
    }

    /// Converts the error of a request that held no client input, such as a request for the list of
    /// models.
    pub fn into_listing_error(self) -> ModelError {
        match self.status.as_u16() {
            401 | 403 | 429 | 500 | 502.. => self.into_error("", false),
            _ => ModelError::new(
                ModelErrorKind::Misconfigured,
                format!("answered {}; check its `url`", self.status),
            ),
        }
    }

    fn param(&self) -> Option<String> {
        self.error["param"]
            .as_str()
            .or_else(|| CLIENT_PARAMS.into_iter().find(|param| self.is_about(param)))
            .map(Into::into)
    }

    /// Whether the server supports no tools at all. An error about one tool is the client's to fix.
    fn refuses_tools(&self) -> bool {
        let one_tool = ["tools[", "tools.", "schema"].iter().any(|phrase| {
            self.search_text.contains(phrase) || self.error["param"].to_string().contains(phrase)
        });
        (self.rejects_param("tools") && !one_tool)
            || ["--jinja", "--enable-auto-tool-choice"]
                .iter()
                .any(|flag| self.search_text.contains(flag))
    }

    fn overflow(&self) -> Option<ModelErrorKind> {
        let (_, after) =
            OVERFLOW_PHRASES.iter().find_map(|phrase| self.search_text.split_once(phrase))?;
        let after = self.search_text.split_once("context length").map_or(after, |(_, after)| after);
        let counts = || numbers(&self.message).filter(|number| *number >= MIN_TOKEN_LIMIT);
        // "maximum context length is N" comes first; other wordings have the limit as the smaller.
        let stated = if self.search_text.contains("maximum context length") {
            numbers(after).next()
        } else {
            counts().min().filter(|_| counts().count() == 2)
        };
        Some(ModelErrorKind::ContextOverflow {
            window: self.error["n_ctx"].as_u64().or(stated),
            prompt: self.error["n_prompt_tokens"].as_u64(),
        })
    }
}

/// Removes `key` from a message. A short key, like Ollama's placeholder, is kept, because it is an
/// ordinary word that the message may need.
fn redact(message: &str, key: &str) -> String {
    if key.len() < 8 { message.to_owned() } else { message.replace(key, "[key]") }
}

fn numbers(text: &str) -> impl Iterator<Item = Tokens> {
    text.split(|character: char| !character.is_alphanumeric() && !"-,".contains(character))
        .filter_map(|word| word.replace(',', "").parse().ok())
}

fn describe_page(html: &str) -> String {
    match html.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")) {
        Some((title, _)) => format!("an HTML page titled \"{}\", as a proxy sends", title.trim()),
        None => "an HTML page, as a proxy sends".to_owned(),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str, per_second: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
    };
    header("retry-after-ms").and_then(|text| seconds(text, 1000.0)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok()
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rejection(status: u16, body: Value) -> ErrorResponse {
        ErrorResponse::of(
            StatusCode::from_u16(status).unwrap(),
            &HeaderMap::new(),
            body.to_string().as_bytes(),
            None,
        )
    }

    #[test]
    fn an_overflow_gives_the_window_in_each_servers_wording() {
        for (body, window) in [
            (
                json!({"error": {"message": "too much", "type": "exceed_context_size_error", "n_ctx": 2048}}),
                Some(2048),
            ),
            (
                json!({"message": "This model's maximum context length is 4096 tokens. You requested 9000 (808 in messages, 8192 for max_tokens)"}),
                Some(4096),
            ),
            (
                json!({"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}),
                Some(200_000),
            ),
            (
                json!({"error": "The maximum context length is 128,000 tokens, sorry."}),
                Some(128_000),
            ),
            (json!({"error": {"message": "Too long.", "code": "context_length_exceeded"}}), None),
        ] {
            let rejection = rejection(400, body);
            assert!(!rejection.is_about("max_tokens"));
            assert_eq!(
                rejection.into_error("m", false).kind,
                ModelErrorKind::ContextOverflow { window, prompt: None }
            );
        }
    }

    #[test]
    fn one_bad_tool_is_the_clients_fault_and_does_not_mean_that_tools_are_unsupported() {
        let kind = |error| rejection(400, json!({"error": error})).into_error("m", true).kind;
        assert_eq!(
            kind(json!("Invalid 'tools': array too long")),
            ModelErrorKind::Rejected { param: None }
        );
        assert_eq!(kind(json!("gemma does not support tools")), ModelErrorKind::ToolsUnsupported);
        assert_eq!(
            kind(json!({"message": "bad name in tools[0]"})),
            ModelErrorKind::Rejected { param: None }
        );
    }

    #[test]
    fn a_limit_that_is_too_large_gives_the_models_own() {
        let too_large = rejection(
            400,
            json!({"error": {"message": "max_tokens is too large: 8192. gpt-4-1106 supports at most 4096."}}),
        );
        assert_eq!(too_large.output_cap(8192), Some(4096));
    }
}
