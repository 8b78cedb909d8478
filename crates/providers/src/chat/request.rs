//! Builds a chat request, and chooses another form of it when a server refuses one.

use std::borrow::Cow;

use ghostswarm_protocol::{Api, CacheMarks, Extra, Role, Sampling, ToolDeclaration};
use ghostswarm_wire::chat::{SentMessage, messages_to_send};
use serde::Serialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    api::{Call, Request},
    cache_marks::{self, NO_CACHE_MARKS},
    dialect::Change,
    error::ErrorResponse,
};

const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";
const NO_NAMES: &str = "no_message_names";
/// The server refuses to get its own thinking back.
const NO_THINKING_BACK: &str = "no_thinking_back";
/// The server wants thinking with every tool call, also with those that another model made.
const NEEDS_THINKING: &str = "needs_thinking";
/// The same for Gemini's signatures.
const NEEDS_SIGNATURE: &str = "needs_signature";
/// Google documents this value for calls that Gemini did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

const OPTIONAL: [&str; 11] = [
    "temperature",
    "top_p",
    "stop",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "reasoning_effort",
    "verbosity",
    "parallel_tool_calls",
    "n",
];

pub(super) fn build(call: &Call<'_>) -> Request {
    let (prompt, has_tools) = (call.prompt, !call.prompt.tools.is_empty());
    let passed = |name: &str| call.sampling.passthrough.as_ref()?.fields.get(name);
    let is_from_responses =
        call.sampling.passthrough.as_ref().is_some_and(|it| it.api == Api::Responses);
    // In the Responses API, `top_logprobs` alone asks for log-probabilities.
    let wants_logprobs = (is_from_responses && passed("top_logprobs").is_some())
        || ((prompt.wants_logprobs || prompt.is_verified()) && passed("logprobs").is_none());
    let limit_name =
        if call.has(MAX_COMPLETION_TOKENS) { MAX_COMPLETION_TOKENS } else { "max_tokens" };
    let own = [
        ("model", Some(call.model.into())),
        ("stream", Some(call.stream.into())),
        ("stream_options", call.stream.then(|| json!({"include_usage": true}))),
        (limit_name, Some(call.limit.into())),
        ("n", prompt.choices.filter(|choices| *choices > 1).map(Value::from)),
        ("logprobs", wants_logprobs.then_some(true.into())),
        ("tool_choice", prompt.tool_choice.clone().filter(|_| has_tools)),
        ("parallel_tool_calls", prompt.parallel_tool_calls.filter(|_| has_tools).map(Value::from)),
    ];
    let mut fields: Extra =
        own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    // The neutral options have the names that they have in this API.
    if let Value::Object(sampling) = json!(Sampling { passthrough: None, ..call.sampling.clone() })
    {
        fields.extend(sampling);
    }

    let mut request = Request::new(call.url("/chat/completions"), fields);
    request.raw.push(("messages", raw(&messages(call))));
    if has_tools {
        let tools: Vec<_> =
            prompt.tools.iter().map(|it| tool(it, !call.has(NO_CACHE_MARKS))).collect();
        request.raw.push(("tools", raw(&tools)));
    }
    request.optional = OPTIONAL.into();
    request.hints = vec!["stream_options"];
    request.hints.extend(wants_logprobs.then_some("logprobs"));
    if call.has(NO_CACHE_MARKS) && has_client_marks(call) {
        request
            .warnings
            .push("`cache_control` was left out, because the model's server refused it".into());
    }
    if call.has(NO_NAMES) && has_names(call) {
        request.warnings.push(
            "the messages' `name` was left out, because the model's server refused it".into(),
        );
    }
    request
}

pub(super) fn adapt(error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
    let messages = &call.prompt.messages;
    let has_calls = messages.iter().any(|message| !message.tool_calls.is_empty());
    let mut sent_back = messages.iter().flat_map(|message| {
        let on_calls = message.tool_calls.iter().flat_map(|call| call.extra.keys());
        message.provider_data.extra.keys().chain(on_calls)
    });
    let is_missing = has_calls && error.complains_of(&["missing", "must be passed", "is required"]);
    let is_unknown = |field: &str| error.complains_of(&[field]) && error.says_unsupported();
    let has_marks = has_client_marks(call) || adds_marks(call);
    let rules = [
        (MAX_COMPLETION_TOKENS, error.rejects_param("max_tokens"), true),
        (NEEDS_THINKING, is_missing && error.mentions("reasoning_content"), true),
        (NEEDS_SIGNATURE, is_missing && error.mentions("thought_signature"), true),
        (
            NO_THINKING_BACK,
            !is_missing
                && sent_back.any(|field| error.complains_of(&[field.as_str()]))
                && error.mentions("messages"),
            // A client may have sent the field, and the node's own thinking may still be needed.
            messages
                .iter()
                .all(|it| it.tool_calls.is_empty() || it.provider_data.origin.model.is_some())
                && error.says_unsupported(),
        ),
        // A mark turns a message's text into a list of parts, which is what some servers refuse.
        (
            NO_CACHE_MARKS,
            has_marks && error.complains_of(&["cache_control", "content"]),
            is_unknown("cache_control") && !error.mentions("ttl") && !has_client_marks(call),
        ),
        (
            NO_NAMES,
            has_names(call) && error.rejects_param("name") && error.mentions("messages"),
            false,
        ),
    ];
    let mut rules = rules.into_iter();
    let (name, _, lasting) = rules.find(|(name, applies, _)| *applies && !call.has(name))?;
    Some(Change::Flag { name, lasting })
}

fn messages<'a>(call: &Call<'a>) -> Vec<SentMessage<'a>> {
    let mut messages = messages_to_send(&call.prompt.messages, !call.has(NO_CACHE_MARKS));
    for message in &mut messages {
        message.name.take_if(|_| call.has(NO_NAMES));
        if call.has(NO_THINKING_BACK) {
            message.extra.clear();
            message.tool_calls.iter_mut().for_each(|call| call.extra.clear());
        }
        let Some(first) = message.tool_calls.first_mut() else { continue };
        if call.has(NEEDS_SIGNATURE) {
            let unsigned = || json!({"google": {"thought_signature": NO_SIGNATURE}});
            first.extra.entry("extra_content").or_insert_with(unsigned);
        }
        if call.has(NEEDS_THINKING) {
            // Kimi counts an empty string as missing.
            message.extra.entry("reasoning_content").or_insert_with(|| " ".into());
        }
    }
    if adds_marks(call) && !call.has(NO_CACHE_MARKS) {
        // The newest user message holds notes that are gone from it in the next turn, so that turn
        // can reuse only what comes before it.
        let newest_user = messages.iter().rposition(|message| message.role == Role::User);
        let system = messages.first().filter(|first| first.role == Role::System).map(|_| 0);
        let ends =
            [system, newest_user.and_then(|at| at.checked_sub(1)), messages.len().checked_sub(1)];
        for at in ends.into_iter().flatten() {
            messages[at].mark_for_cache(json!({"type": "ephemeral"}));
        }
    }
    messages
}

/// Whether to mark the prompt for caching. Claude caches only what is marked, and a write costs
/// more than an ordinary prompt, so only a prompt that is likely to be continued is marked.
fn adds_marks(call: &Call<'_>) -> bool {
    let prompt = call.prompt;
    let continues =
        !prompt.tools.is_empty() || prompt.messages.iter().any(|it| it.role == Role::Assistant);
    call.model.contains("claude")
        && continues
        && !prompt.is_plain
        && cache_marks::automatic(prompt, call.endpoint).is_none()
        && !has_client_marks(call)
}

fn has_client_marks(call: &Call<'_>) -> bool {
    cache_marks::in_prompt(call.prompt) != CacheMarks::None
}

fn has_names(call: &Call<'_>) -> bool {
    call.prompt.messages.iter().any(|message| message.name.is_some())
}

fn tool(tool: &ToolDeclaration, with_marks: bool) -> Cow<'_, RawValue> {
    let text = tool.json.get();
    if text.contains("\"properties\":") && (with_marks || !text.contains("\"cache_control\":")) {
        return Cow::Borrowed(&*tool.json);
    }
    let mut json: Value = serde_json::from_str(text).unwrap_or_default();
    // MCP allows a schema of only `{"type": "object"}`, which OpenAI refuses.
    if let Some(Value::Object(schema)) = json.pointer_mut("/function/parameters")
        && schema.get("type").is_some_and(|kind| kind == "object")
    {
        schema.entry("properties").or_insert_with(|| json!({}));
    }
    if let Some(fields) = json.as_object_mut().filter(|_| !with_marks) {
        fields.shift_remove("cache_control");
    }
    Cow::Owned(raw(&json))
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("the wire types have only string keys")
}
