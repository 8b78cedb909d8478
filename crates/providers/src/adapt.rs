//! Chooses how to change a call that a server has refused, so that it can be sent again.

use ghostswarm_protocol::{Api, Role, ports::ModelErrorKind};

use crate::{
    api::{Call, ModelApi},
    body::Body,
    dialect::{Change, Scope},
    error::ErrorResponse,
    formats,
    prepare::{NO_SYSTEM_ROLE, ONE_SYSTEM_MESSAGE, PLAIN_CALL_IDS},
};

pub(crate) const NO_STREAM: &str = "no_stream";

const USE_RESPONSES: [&str; 3] = ["/responses", "responses api", "responses endpoint"];
const SYSTEM_ROLE: [&str; 9] = [
    "system role",
    "role 'system'",
    "support 'system'",
    "system message",
    "system prompt",
    "system instruction",
    "developer instruction",
    "roles must alternate",
    "only user and assistant roles",
];
const CALL_IDS: [&str; 6] =
    ["tool call id", "tool_call_id", "call_id", "tool_use.id", "`tool_use` ids", "].id"];
/// These words mean that an id has the wrong form, and not that its call or result is missing.
const ID_FORMS: [&str; 7] =
    ["length", "pattern", "too long", "unique", "duplicate", "a-z", "characters"];
/// The client's value of one of these is part of its question. It is left out only if the server
/// says that the model does not support it, since any other refusal is for the client to fix.
const SAMPLING: [&str; 6] =
    ["temperature", "top_p", "topP", "stop", "presence_penalty", "frequency_penalty"];
/// After this many fields were refused one by one, all passed-through fields are left out at once.
const MOST_SINGLE_FIELDS: usize = 4;

/// Returns the changes to try next. There are none if the error is to be reported.
pub(crate) fn changes(
    api: &dyn ModelApi,
    error: &ErrorResponse,
    call: &Call<'_>,
    body: &Body,
    refusals: usize,
) -> Vec<Change> {
    let rules: [&dyn Fn() -> Option<Change>; 8] = [
        &|| other_api(error, call).filter(|_| first_named(error, &body.passed).is_none()),
        &|| output_limit(error, call),
        &|| api.adapt(error, call),
        &|| hint(error, call, body),
        &|| formats::adapt(error, call.dialect, call.prompt),
        &|| option(error, body).filter(|_| refusals < MOST_SINGLE_FIELDS || body.passed.is_empty()),
        &|| streaming(error, call),
        &|| messages(error, call),
    ];
    let mut found = rules.iter().filter_map(|rule| rule());
    if let Some(change) = found.find(|change| !call.dialect.includes(change)) {
        return vec![change];
    }
    // Many servers do not say which field they refuse.
    let may_be_a_field = match error.kind(false) {
        ModelErrorKind::Unclear { .. } => true,
        ModelErrorKind::Rejected { param } => param
            .is_none_or(|param| body.passed.iter().any(|path| param.starts_with(path.as_str()))),
        _ => false,
    };
    let passed = body.passed.iter().filter(|_| may_be_a_field);
    passed.map(|path| Change::Without { path: path.clone(), scope: Scope::ThisCall }).collect()
}

fn other_api(error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
    let is_told = USE_RESPONSES.iter().any(|phrase| error.mentions(phrase))
        || error.mentions("unsupported_api_for_model")
        || error.mentions("chatcompletion operation does not work");
    (call.api == Api::Chat && error.is_refusal() && is_told).then_some(Change::Api(Api::Responses))
}

fn output_limit(error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
    let within_rate = error.output_within_rate_limit(call.limit);
    let tokens = within_rate.or_else(|| error.output_cap(call.limit))?;
    // A cap that depends on this prompt or its `n` must not shorten the replies to others.
    let lasting = within_rate.is_none()
        && call.prompt.choices <= Some(1)
        && !error.complains_of(&["prompt", "input", "remaining"]);
    Some(Change::OutputCap { tokens, lasting })
}

/// Leaves out a field that no client asked for. Some servers refuse those with 403 or 500.
fn hint(error: &ErrorResponse, call: &Call<'_>, body: &Body) -> Option<Change> {
    let path = first_named(error, &body.request.hints).filter(|_| error.is_refusal())?;
    let is_about_tools = !call.prompt.tools.is_empty() && error.mentions("tools");
    let scope = if is_about_tools { Scope::HintWithTools } else { Scope::Hint };
    Some(Change::Without { path: (*path).to_owned(), scope })
}

fn option(error: &ErrorResponse, body: &Body) -> Option<Change> {
    let path = first_named(error, &body.optional)?;
    let name = path.rsplit('.').next().unwrap_or_default();
    // Outside 400 and 422, a name that is an ordinary word may be there by chance.
    let is_refused = error.is_invalid() || (error.is_refusal() && name.contains('_'));
    let may_leave_out = !SAMPLING.contains(&name) || error.says_unsupported();
    (is_refused && may_leave_out).then(|| Change::Without {
        path: path.clone(),
        scope: Scope::SameOptions(body.options_hash),
    })
}

/// Returns the path that the error names first. Some errors go on to quote the whole request.
fn first_named<'a, T: AsRef<str>>(error: &ErrorResponse, paths: &'a [T]) -> Option<&'a T> {
    let named = paths.iter().filter_map(|path| Some((error.position_of(path.as_ref())?, path)));
    named.min_by_key(|(position, _)| *position).map(|(_, path)| path)
}

fn streaming(error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
    let is_refused =
        ["stream", "streaming", "streamGenerateContent"].iter().any(|it| error.is_about(it));
    // A server that cannot stream one kind of request can still stream the others.
    let lasting = !error.complains_of(&["tool", "json", "format", "logprobs", " n ", "`n`", "'n'"]);
    (call.stream && is_refused).then_some(Change::Flag { name: NO_STREAM, lasting })
}

fn messages(error: &ErrorResponse, call: &Call<'_>) -> Option<Change> {
    let messages = &call.prompt.messages;
    let has_calls = messages.iter().any(|message| !message.tool_calls.is_empty());
    if has_calls && error.complains_of(&CALL_IDS) && error.complains_of(&ID_FORMS) {
        return Some(Change::lasting(PLAIN_CALL_IDS));
    }
    let last_system = messages.iter().rposition(|message| message.role == Role::System)?;
    let name = if last_system > 0 { ONE_SYSTEM_MESSAGE } else { NO_SYSTEM_ROLE };
    let is_refused = error.complains_of(&SYSTEM_ROLE)
        || (error.is_about("system") && error.complains_of(&["role"]));
    // A server that refuses an empty or a long system message does have the role.
    let lasting = !error.complains_of(&["empty", "too long", "blank"]);
    is_refused.then_some(Change::Flag { name, lasting })
}
