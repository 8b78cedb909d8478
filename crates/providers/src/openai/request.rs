//! Builds the body of a chat request, in the server's dialect.

use ghostswarm_protocol::{Extra, Message, Prompt, Tokens, structured::described};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::dialect::{Dialect, client_temperature};
use crate::Endpoint;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: &'a [Message],
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<&'a RawValue>,
    #[serde(flatten)]
    options: Extra,
}

pub(super) fn body(
    endpoint: &Endpoint,
    model: &str,
    prompt: &Prompt,
    limit: Tokens,
    dialect: Dialect,
) -> String {
    let described = dialect.formats.needs_description(prompt).then(|| described(prompt));
    let prompt = described.as_ref().unwrap_or(prompt);
    let mut options = endpoint.extra_body.clone();
    let node_temperature = options.get("temperature").and_then(Value::as_f64);
    if let Value::Object(sampling) = json!(prompt.sampling) {
        options.extend(sampling);
    }
    if prompt.sampling.structured() {
        options.remove("response_format");
    }
    let our_temperature = if prompt.is_vote_sample {
        options.retain(|name, value| match name.as_str() {
            "seed" => false,
            "top_p" => value.as_f64() > Some(0.0),
            "top_k" => *value != 1,
            _ => true,
        });
        node_temperature.filter(|temperature| *temperature > 0.0).or(Some(Prompt::VOTE_TEMPERATURE))
    } else {
        node_temperature
    };
    options.remove("temperature");
    let with_tools = !prompt.tools.is_empty();
    let limit_name =
        if dialect.max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
    let fields = [
        (
            "temperature",
            client_temperature(prompt)
                .or(our_temperature.filter(|_| !dialect.no_temperature))
                .map(Value::from),
        ),
        (limit_name, Some(limit.min(dialect.max_output.unwrap_or(limit)).into())),
        ("stream_options", (!dialect.no_stream_options).then(|| json!({"include_usage": true}))),
        ("response_format", dialect.formats.native(prompt)),
        ("logprobs", dialect.asks_logprobs(prompt).then_some(true.into())),
        ("tool_choice", prompt.tool_choice.clone().filter(|_| with_tools)),
        ("parallel_tool_calls", prompt.parallel_tool_calls.filter(|_| with_tools).map(Value::from)),
    ];
    options.extend(fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    ghostswarm_protocol::to_json(&Body {
        model,
        messages: &prompt.messages,
        stream: true,
        tools: prompt.tools.iter().map(|tool| &*tool.json).collect(),
        options,
    })
}
