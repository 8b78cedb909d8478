//! Builds a request to Anthropic's Messages API.

use ghostswarm_protocol::{
    Api, ToolDeclaration,
    ports::{ModelError, ModelErrorKind},
    structured::{described, schema_in},
};
use ghostswarm_wire::anthropic::{MessagesRequest, Tool, ToolChoice, ToolMode, write_messages};
use serde_json::{Value, json, value::to_raw_value};

use super::{cache::Marks, schema, thinking};
use crate::{
    api::{Call, Request},
    cache_marks::{self, NO_CACHE_MARKS},
};

/// The node refused the schemas of strict tools.
pub(super) const NO_STRICT: &str = "no_strict_tools";
/// The node refused the thinking in the history, as it does one with another server's signature.
pub(super) const NO_EARLIER_THINKING: &str = "no_earlier_thinking";

pub(super) fn build(call: &Call<'_>) -> Result<Request, ModelError> {
    let Call { prompt, sampling, .. } = call;
    let mut warnings = call.unsupported(&[
        "seed",
        "presence_penalty",
        "frequency_penalty",
        "logit_bias",
        "verbosity",
    ]);
    let asked = sampling.response_format.as_ref().filter(|_| sampling.structured());
    let format = asked.and_then(schema_in).and_then(schema::enforceable);
    let described = (asked.is_some() && format.is_none()).then(|| described(prompt));
    // A client of this API knows whether its model takes a system message among the turns.
    let is_native = sampling.passthrough.as_ref().is_some_and(|it| it.api == Api::Anthropic);
    let (system, messages) =
        write_messages(&described.as_ref().unwrap_or(prompt).messages, is_native).map_err(
            |why| ModelError::new(ModelErrorKind::Unclear { param: Some("messages".into()) }, why),
        )?;
    let tools: Vec<_> = prompt.tools.iter().map(|it| tool(it, call, &mut warnings)).collect();
    if sampling.temperature > Some(1.0) {
        warnings.push("`temperature` was lowered to 1, the most that Anthropic takes".into());
    }
    let (blank, stops): (Vec<_>, Vec<_>) =
        sampling.stop.iter().cloned().partition(|stop| stop.trim().is_empty());
    if !blank.is_empty() {
        warnings.push("a stop sequence of only white space was left out".into());
    }
    let mut body = MessagesRequest {
        model: Some(call.model.into()),
        max_tokens: Some(call.limit),
        system,
        messages,
        stream: Some(call.stream),
        temperature: sampling.temperature.map(|temperature| temperature.min(1.0)),
        top_p: sampling.top_p,
        stop_sequences: Some(stops).filter(|stops| !stops.is_empty()),
        tool_choice: tool_choice(call).filter(|_| !tools.is_empty()),
        tools: Some(tools).filter(|tools| !tools.is_empty()),
        ..MessagesRequest::default()
    };
    if let Some(schema) = format {
        let format = json!({"type": "json_schema", "schema": schema});
        body.output_config.get_or_insert_default().format = Some(format);
    }
    if call.has(NO_EARLIER_THINKING) {
        body.messages.iter_mut().for_each(|turn| turn.content.retain(|it| !it.body.is_thinking()));
        warnings
            .push("earlier thinking was left out, because the model's server refused it".into());
    }
    thinking::apply(call, &mut body, &mut warnings);
    mark_for_cache(call, &mut body, &mut warnings);

    let messages = to_raw_value(&std::mem::take(&mut body.messages)).expect("JSON serialises");
    let Value::Object(mut fields) = json!(body) else { unreachable!("a struct is an object") };
    fields.shift_remove("messages");
    Ok(Request {
        raw: vec![("messages", messages)],
        optional: vec!["top_p", "temperature", "output_config.effort", "thinking"],
        warnings,
        ..Request::new(call.url("/messages"), fields)
    })
}

fn tool(declaration: &ToolDeclaration, call: &Call<'_>, warnings: &mut Vec<String>) -> Tool {
    let declared: Value = serde_json::from_str(declaration.json.get()).unwrap_or_default();
    let function = &declared["function"];
    let loose = schema::of_tool(function["parameters"].clone());
    let wants_strict = function["strict"] == true;
    let strict =
        (wants_strict && !call.has(NO_STRICT)).then(|| schema::enforceable(&loose)).flatten();
    let warning = "`strict` was left out of tools whose schemas Anthropic cannot enforce";
    if wants_strict && strict.is_none() && !warnings.iter().any(|given| given == warning) {
        warnings.push(warning.into());
    }
    Tool {
        name: declaration.name.to_string(),
        description: function["description"].as_str().map(Into::into),
        strict: strict.is_some().then_some(true),
        input_schema: Some(strict.unwrap_or(loose)),
        cache_control: declared.get("cache_control").filter(|mark| mark.is_object()).cloned(),
        ..Tool::default()
    }
}

fn tool_choice(call: &Call<'_>) -> Option<ToolChoice> {
    let choice = call.prompt.tool_choice.as_ref().unwrap_or(&Value::Null);
    let is_serial = call.prompt.parallel_tool_calls == Some(false);
    let mode = match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("none"), _) => ToolMode::None,
        (Some("required" | "any"), _) => ToolMode::Any,
        (_, Some(name)) => ToolMode::Tool { name: name.into() },
        _ if is_serial => ToolMode::Auto,
        _ => return None,
    };
    let disable_parallel_tool_use = (is_serial && mode != ToolMode::None).then_some(true);
    Some(ToolChoice { mode, disable_parallel_tool_use })
}

fn mark_for_cache(call: &Call<'_>, body: &mut MessagesRequest, warnings: &mut Vec<String>) {
    let automatic = cache_marks::automatic(call.prompt, call.endpoint);
    let tools = body.tools.as_deref_mut().unwrap_or_default();
    let mut marks = Marks::of(tools, &mut body.system, &mut body.messages, automatic);
    if call.has(NO_CACHE_MARKS) {
        if marks.clear() {
            warnings.push("`cache_control` was left out, since the node refuses it".into());
        }
        return;
    }
    if marks.trim() {
        warnings.push("the first `cache_control` marks were left out: Anthropic takes four".into());
    }
    if !call.prompt.is_plain {
        marks.fill();
    }
}
