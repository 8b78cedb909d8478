//! Builds the body of a request for a response.

use ghostswarm_protocol::{Extra, Role};
use ghostswarm_wire::responses::{input_items, write_format, write_tool, write_tool_choice};
use serde_json::{Value, json};

use crate::api::{Call, Request};

/// The flag under which earlier turns are sent without their thinking and their items' ids.
pub(super) const NO_ITEMS: &str = "no_items";

pub(super) fn build(call: &Call<'_>) -> Request {
    let (prompt, sampling) = (call.prompt, &call.sampling);
    let passed = |name: &str| sampling.passthrough.as_ref().and_then(|it| it.fields.get(name));
    let format = sampling.response_format.as_ref().filter(|_| sampling.structured());
    let format = format.map(write_format);
    // OpenAI looks for the word "JSON" only in the input, and refuses an input that is empty.
    let wants_any_json = format.as_ref().is_some_and(|format| format["type"] == "json_object");
    let (instructions, messages) = match prompt.messages.split_first() {
        Some((first, rest))
            if first.role == Role::System && !rest.is_empty() && !wants_any_json =>
        {
            (Some(first.content.text()), rest)
        }
        _ => (None, &prompt.messages[..]),
    };
    let input =
        input_items(messages, !call.has(NO_ITEMS), passed("prompt_cache_options").is_some());
    let mut include = vec!["reasoning.encrypted_content"];
    if passed("top_logprobs").is_some() || passed("logprobs").is_some_and(|asked| *asked == true) {
        include.push("message.output_text.logprobs");
    }
    let with_tools = !prompt.tools.is_empty();
    let text =
        given([("format", format), ("verbosity", sampling.verbosity.clone().map(Into::into))]);
    let fields = given([
        ("model", Some(call.model.into())),
        ("instructions", instructions.map(Into::into)),
        ("input", Some(input.into())),
        ("tools", with_tools.then(|| prompt.tools.iter().map(write_tool).collect())),
        ("tool_choice", prompt.tool_choice.as_ref().filter(|_| with_tools).map(write_tool_choice)),
        ("parallel_tool_calls", prompt.parallel_tool_calls.filter(|_| with_tools).map(Into::into)),
        ("max_output_tokens", Some(call.limit.into())),
        ("temperature", sampling.temperature.map(Into::into)),
        ("top_p", sampling.top_p.map(Into::into)),
        ("reasoning", sampling.reasoning_effort.as_ref().map(|effort| json!({"effort": effort}))),
        ("text", (!text.is_empty()).then(|| text.into())),
        ("stream", Some(call.stream.into())),
        ("store", Some(false.into())),
        ("include", Some(include.into())),
    ]);
    Request {
        optional: vec![
            "temperature",
            "top_p",
            "reasoning.effort",
            "text.verbosity",
            "parallel_tool_calls",
        ],
        hints: vec!["include"],
        warnings: warnings(call),
        ..Request::new(call.url("/responses"), fields)
    }
}

fn given<const N: usize>(fields: [(&str, Option<Value>); N]) -> Extra {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn warnings(call: &Call<'_>) -> Vec<String> {
    let mut warnings =
        call.unsupported(&["seed", "presence_penalty", "frequency_penalty", "logit_bias"]);
    if !call.sampling.stop.is_empty() {
        warnings.push("`stop` was left out, because the model's API has no such field".into());
    }
    if call.has(NO_ITEMS) {
        warnings
            .push("earlier thinking was left out, because the model's server refused it".into());
    }
    warnings
}
