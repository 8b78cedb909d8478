//! Parses a server's error response, in whichever shape it comes.

use std::time::Duration;

use ghostswarm_protocol::excerpt;
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use super::wait;
use crate::Endpoint;

/// Only this much of a message is searched. What follows is a quotation of the request, if anything.
const SEARCHED_CHARS: usize = 2000;
/// Gateways wrap the error of the server behind them, and may themselves be behind another.
const MAX_WRAPPINGS: usize = 3;
/// What each API calls the output limit, in lower case.
pub(super) const LIMIT_FIELDS: [&str; 5] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "max_new_tokens",
];
/// The places where an error object has a name or number for its class.
const CODES: [&str; 7] = [
    "/code",
    "/type",
    "/status",
    "/status_code",
    "/innererror/code",
    "/metadata/error_type",
    "/metadata/provider_code",
];
/// What some servers write in `param` when they name no field.
const NO_PARAM: [&str; 5] = ["", "None", "null", "body", "validation_error"];

pub(crate) struct ErrorResponse {
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<Duration>,
    /// The error object, or the innermost one if a gateway has wrapped it.
    pub(super) error: Value,
    /// The server's message, with the node's secrets removed.
    pub(super) message: String,
    /// The message in lower case.
    pub(super) text: String,
    /// The codes, types and reasons of the error and its wrappers, in lower case.
    pub(super) codes: Vec<String>,
    /// Whether the body is an HTML page, which means that a proxy answered in place of the model
    /// server.
    pub(super) is_html: bool,
}

impl ErrorResponse {
    pub fn of(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        node: Option<&Endpoint>,
    ) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let mut error = error_object(&json).clone();
        let mut codes = codes_of(&error);
        for _ in 0..MAX_WRAPPINGS {
            let Some(inner) = wrapped(&error) else { break };
            codes.extend(codes_of(&inner));
            error = inner;
        }
        let text = String::from_utf8_lossy(body);
        let is_html = text.trim_start().starts_with('<');
        let message = match message_of(&error) {
            Some(message) => message,
            None if is_html => describe_page(&text),
            None => text.trim().to_owned(),
        };
        let message = match node {
            Some(node) => redact(message, node),
            None => message,
        };
        let message = excerpt(&message, SEARCHED_CHARS);
        let text = message.to_lowercase();
        let retry_after =
            wait::in_headers(headers).or_else(|| wait::in_body([&json, &error], &text));
        Self { status, retry_after, error, message, text, codes, is_html }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether `phrase`, which is in lower case, appears anywhere in the error.
    pub fn mentions(&self, phrase: &str) -> bool {
        self.text.contains(phrase)
            || self.codes.iter().any(|code| code.contains(phrase))
            || self.param().is_some_and(|param| param.contains(phrase))
    }

    /// Returns how early the error names the field at a dotted path, or `None` if it does not.
    pub fn position_of(&self, path: &str) -> Option<usize> {
        let (path, name) =
            (plain_field(path), plain_field(path.rsplit('.').next().unwrap_or_default()));
        if let Some(param) = self.param().map(plain_field) {
            let is_within = |outer: &str, inner: &str| {
                inner
                    .strip_prefix(outer)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            return (is_within(&path, &param) || is_within(&param, &path)).then_some(0);
        }
        self.words().position(|word| plain_field(word) == name)
    }

    /// Whether the message has one of `words` as a whole word.
    pub(super) fn has_word(&self, words: &[&str]) -> bool {
        self.words().any(|word| words.contains(&word))
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(|it: char| !it.is_alphanumeric() && it != '_')
    }

    /// The field that the error's structure names.
    pub(super) fn param(&self) -> Option<&str> {
        self.error["param"].as_str().filter(|param| !NO_PARAM.contains(param))
    }

    pub(super) fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }

    pub(super) fn has_code(&self, codes: &[&str]) -> bool {
        self.codes.iter().any(|code| codes.contains(&code.as_str()))
    }
}

/// Returns a field's name in a form that is the same for camel case and snake case.
pub(crate) fn plain_field(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// Removes a node's secrets from a message. A short one, like Ollama's placeholder key, is kept,
/// because it is an ordinary word that the message may need.
pub(crate) fn redact(message: String, node: &Endpoint) -> String {
    let secrets = node.secrets().filter(|secret| secret.len() >= 8);
    secrets.fold(message, |message, secret| message.replace(secret, "[key]"))
}

fn error_object(json: &Value) -> &Value {
    // Gemini's streams are lists, whose last item may be an error.
    let json = json.as_array().and_then(|list| list.last()).unwrap_or(json);
    let places = ["/error", "/response/error", "/choices/0/error", "/errors/0"];
    let found = places.iter().find_map(|place| json.pointer(place).filter(|it| !it.is_null()));
    match found {
        // The other fields beside a string say more than the string alone.
        Some(Value::String(_)) | None => json,
        Some(error) => error,
    }
}

/// Returns the error of the server behind a gateway, which OpenRouter has in `metadata.raw`.
fn wrapped(error: &Value) -> Option<Value> {
    let parsed = |text: &Value| {
        serde_json::from_str::<Value>(text.as_str()?)
            .ok()
            .filter(|it| it.is_object() || it.is_array())
    };
    let raw = &error["metadata"]["raw"];
    let inner = parsed(raw).or_else(|| parsed(&error["message"])).unwrap_or_else(|| raw.clone());
    let inner = error_object(&inner);
    message_of(inner).is_some_and(|message| !message.is_empty()).then(|| inner.clone())
}

fn message_of(error: &Value) -> Option<String> {
    let texts = [&error["message"], &error["detail"], &error["error"], &error["Message"], error];
    // Pydantic lists each invalid field with its place, and quotes its value, which is left out.
    let invalid_fields = || {
        let fields = [&error["detail"], &error["message"]["detail"]]
            .into_iter()
            .find_map(Value::as_array)?;
        let describe = |field: &Value| {
            let steps =
                field["loc"].as_array().into_iter().flatten().filter(|step| **step != "body");
            let steps: Vec<_> = steps.map(|step| step.to_string().replace('"', "")).collect();
            format!("{}: {}", steps.join("."), field["msg"].as_str().unwrap_or("is invalid"))
        };
        Some(fields.iter().map(describe).collect::<Vec<_>>().join("; "))
    };
    texts.into_iter().find_map(Value::as_str).map(str::to_owned).or_else(invalid_fields)
}

fn codes_of(error: &Value) -> Vec<String> {
    let reasons = error["details"].as_array().into_iter().flatten().map(|it| &it["reason"]);
    let codes = CODES.iter().filter_map(|place| error.pointer(place)).chain(reasons);
    let text = |code: &Value| {
        code.as_str().map(str::to_lowercase).or(code.as_u64().map(|it| it.to_string()))
    };
    codes.filter_map(text).collect()
}

fn describe_page(html: &str) -> String {
    match html.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")) {
        Some((title, _)) => format!("an HTML page titled \"{}\", as a proxy sends", title.trim()),
        None => "an HTML page, as a proxy sends".to_owned(),
    }
}
