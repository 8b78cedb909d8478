//! The body of a call, in the dialect that the server has shown it wants.

use ghostswarm_protocol::{Extra, Message, Prompt, Tokens, structured::described};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{formats::Formats, refusal::Refusal};
use crate::Endpoint;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Dialect {
    max_completion_tokens: bool,
    no_temperature: bool,
    no_stream_options: bool,
    no_logprobs: bool,
    /// llama.cpp gives them, but not in a streamed call that offers tools.
    no_logprobs_with_tools: bool,
    most_output: Option<Tokens>,
    pub formats: Formats,
}

impl Dialect {
    /// Changes what the server refused, if that is ours to change. Each mend is made only once.
    pub fn mend(&mut self, refusal: &Refusal, prompt: &Prompt, limit: Tokens) -> bool {
        let before = *self;
        if let Some(most) = refusal.output_cap(limit) {
            self.most_output.get_or_insert(most);
        } else if refusal.disowns("max_tokens") && !self.max_completion_tokens {
            self.max_completion_tokens = true;
        } else if refusal.names("stream_options") && !self.no_stream_options {
            self.no_stream_options = true;
        } else if refusal.names("temperature") && clients_temperature(prompt).is_none() {
            self.no_temperature = true;
        } else if self.asks_logprobs(prompt) && refusal.mentions("logprobs") {
            self.no_logprobs_with_tools = true;
            self.no_logprobs = prompt.tools.is_empty() || !refusal.mentions("tools");
        } else {
            self.formats.mend(refusal, prompt);
        }
        *self != before
    }

    fn asks_logprobs(self, prompt: &Prompt) -> bool {
        let refused =
            if prompt.tools.is_empty() { self.no_logprobs } else { self.no_logprobs_with_tools };
        prompt.is_verified() && !refused
    }
}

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
    let described = dialect.formats.needs_words(prompt).then(|| described(prompt));
    let prompt = described.as_ref().unwrap_or(prompt);
    let mut options = endpoint.extra_body.clone();
    let nodes_temperature = options.get("temperature").and_then(Value::as_f64);
    if let Value::Object(sampling) = json!(prompt.sampling) {
        options.extend(sampling);
    }
    if prompt.sampling.structured() {
        options.remove("response_format");
    }
    let our_temperature = if prompt.ballot {
        options.retain(|name, value| match name.as_str() {
            "seed" => false,
            "top_p" => value.as_f64() > Some(0.0),
            "top_k" => *value != 1,
            _ => true,
        });
        nodes_temperature
            .filter(|temperature| *temperature > 0.0)
            .or(Some(Prompt::BALLOT_TEMPERATURE))
    } else {
        nodes_temperature
    };
    options.remove("temperature");
    let with_tools = !prompt.tools.is_empty();
    let limit_name =
        if dialect.max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
    let fields = [
        (
            "temperature",
            clients_temperature(prompt)
                .or(our_temperature.filter(|_| !dialect.no_temperature))
                .map(Value::from),
        ),
        (limit_name, Some(limit.min(dialect.most_output.unwrap_or(limit)).into())),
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

/// At temperature 0 every ballot would be the same, so there it counts as not given.
fn clients_temperature(prompt: &Prompt) -> Option<f64> {
    prompt.sampling.temperature.filter(|temperature| !prompt.ballot || *temperature > 0.0)
}
