//! Builds a request to Gemini's `generateContent`.

use ghostswarm_protocol::{
    Extra, ToolDeclaration,
    ports::{ModelError, ModelErrorKind},
    structured::schema_in,
};
use ghostswarm_wire::anthropic::budget_of_effort;
use serde_json::{Value, json};

use super::contents;
use crate::api::{Call, Request};

/// The node refused a `thinkingLevel`, and takes a budget of tokens.
pub(super) const NO_LEVEL: &str = "no_thinking_level";
/// The node refused the amount of thinking that was asked for.
pub(super) const NO_THINKING_LIMIT: &str = "no_thinking_limit";
/// The model does not think.
pub(super) const NO_THINKING: &str = "no_thinking";
/// The model takes no presence or frequency penalty.
pub(super) const NO_PENALTIES: &str = "no_penalties";

const MAX_STOP_SEQUENCES: usize = 5;

pub(super) fn build(call: &Call<'_>) -> Result<Request, ModelError> {
    let Call { prompt, sampling, .. } = call;
    let mut warnings = call.unsupported(&["logit_bias", "verbosity"]);
    let has_tools = !prompt.tools.is_empty();
    if has_tools && prompt.parallel_tool_calls == Some(false) {
        warnings.push("`parallel_tool_calls` was left out, since Gemini has no such option".into());
    }
    if sampling.stop.len() > MAX_STOP_SEQUENCES {
        warnings.push(format!("only the first {MAX_STOP_SEQUENCES} stop sequences were sent"));
    }
    if call.has(NO_PENALTIES) {
        warnings.extend(call.unsupported(&["presence_penalty", "frequency_penalty"]));
    }
    if call.has(NO_THINKING) || call.has(NO_THINKING_LIMIT) {
        warnings.extend(call.unsupported(&["reasoning_effort"]));
    }
    let penalty =
        |given: Option<f64>| json!(given.filter(|it| *it != 0.0 && !call.has(NO_PENALTIES)));
    let format = sampling.response_format.as_ref();
    let (system, turns) = contents::write(&prompt.messages).map_err(|why| {
        ModelError::new(ModelErrorKind::Unclear { param: Some("messages".into()) }, why)
    })?;

    let stops = &sampling.stop[..sampling.stop.len().min(MAX_STOP_SEQUENCES)];
    let config = present([
        ("maxOutputTokens", json!(call.limit)),
        ("temperature", json!(sampling.temperature)),
        ("topP", json!(sampling.top_p)),
        // Gemini's seed has 32 bits.
        ("seed", json!(sampling.seed.map(|seed| seed as i32))),
        ("presencePenalty", penalty(sampling.presence_penalty)),
        ("frequencyPenalty", penalty(sampling.frequency_penalty)),
        ("stopSequences", json!((!stops.is_empty()).then_some(stops))),
        ("responseMimeType", json!(format.map(|_| "application/json"))),
        ("responseJsonSchema", format.and_then(schema_in).map(accepted).unwrap_or_default()),
        ("thinkingConfig", thinking(call)),
    ]);
    let functions: Vec<_> = prompt.tools.iter().map(function).collect();
    let fields = present([
        ("systemInstruction", json!((!system.is_empty()).then(|| json!({"parts": system})))),
        ("tools", json!(has_tools.then(|| json!([{"functionDeclarations": functions}])))),
        ("toolConfig", json!(prompt.tool_choice.as_ref().filter(|_| has_tools).map(tool_config))),
        ("generationConfig", config.into()),
    ]);
    let method = if call.stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
    let folder = if call.model.starts_with("tunedModels/") { "" } else { "models/" };
    let url = call.url(&format!("/{folder}{}:{method}", call.model.trim_start_matches("models/")));
    Ok(Request {
        raw: vec![("contents", serde_json::value::to_raw_value(&turns).expect("JSON serialises"))],
        optional: vec![
            "generationConfig.presencePenalty",
            "generationConfig.frequencyPenalty",
            "generationConfig.seed",
            "generationConfig.temperature",
            "generationConfig.topP",
        ],
        warnings,
        ..Request::new(url, fields)
    })
}

/// Builds an object of the fields that are not null.
fn present<const N: usize>(fields: [(&str, Value); N]) -> Extra {
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.to_owned(), value)).collect()
}

fn function(tool: &ToolDeclaration) -> Extra {
    let function = tool.function();
    let mut parameters = accepted(&function["parameters"]);
    if let Value::Object(schema) = &mut parameters {
        schema.entry("type").or_insert_with(|| "object".into());
    }
    // Unlike `parameters`, this field takes JSON Schema as it is, with references and unions.
    present([
        ("name", json!(&*tool.name)),
        ("description", function["description"].as_str().unwrap_or_default().into()),
        ("parametersJsonSchema", parameters),
    ])
}

/// Returns a schema without `$schema`, which Gemini refuses, and with `const`, which it ignores, as
/// an `enum`.
fn accepted(schema: &Value) -> Value {
    let field = |(keyword, value): (&String, &Value)| {
        let value = match (keyword.as_str(), value) {
            ("$schema", _) => return None,
            ("const", _) => return Some(("enum".to_owned(), json!([value]))),
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.iter().map(|(name, schema)| (name.clone(), accepted(schema))).collect()
            }
            ("items" | "prefixItems" | "additionalProperties" | "anyOf" | "oneOf" | "allOf", _) => {
                accepted(value)
            }
            _ => value.clone(),
        };
        Some((keyword.clone(), value))
    };
    match schema {
        Value::Object(fields) => fields.iter().filter_map(field).collect(),
        Value::Array(schemas) => schemas.iter().map(accepted).collect(),
        other => other.clone(),
    }
}

fn tool_config(choice: &Value) -> Value {
    let config = match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("none"), _) => json!({"mode": "NONE"}),
        (Some("required" | "any"), _) => json!({"mode": "ANY"}),
        (_, Some(name)) => json!({"mode": "ANY", "allowedFunctionNames": [name]}),
        _ => json!({"mode": "AUTO"}),
    };
    json!({"functionCallingConfig": config})
}

/// Asks for the thoughts, which also keep a stream from being silent while the model thinks.
fn thinking(call: &Call<'_>) -> Value {
    let passed = call.sampling.passthrough.as_ref().and_then(|it| it.fields.get("thinking"));
    let is_off = passed.is_some_and(|thinking| thinking["type"] == "disabled");
    let effort = if is_off { Some("none") } else { call.sampling.reasoning_effort.as_deref() };
    // A request may not have both a level and a budget, so follow the node's own setting.
    let configured = call.endpoint.extra_body.get("generationConfig");
    let takes_budget = call.has(NO_LEVEL)
        || call.model.contains("gemini-2")
        || configured.is_some_and(|it| !it["thinkingConfig"]["thinkingBudget"].is_null());
    let mut config = json!({"includeThoughts": true});
    match effort.filter(|_| !call.has(NO_THINKING_LIMIT)) {
        _ if call.has(NO_THINKING) => return Value::Null,
        None if configured.is_some_and(|it| !it["thinkingConfig"].is_null()) => return Value::Null,
        None => {}
        Some("none") if takes_budget => return json!({"thinkingBudget": 0}),
        // With -1 the model chooses its own budget.
        Some(effort) if takes_budget => {
            config["thinkingBudget"] = budget_of_effort(effort).map_or(json!(-1), Value::from);
        }
        Some("none") => config["thinkingLevel"] = "minimal".into(),
        Some("xhigh" | "max") => config["thinkingLevel"] = "high".into(),
        Some(effort) => config["thinkingLevel"] = effort.into(),
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_are_rewritten_but_properties_of_the_same_names_are_not() {
        let schema =
            json!({"$schema": "draft", "properties": {"const": {"anyOf": [{"const": 1}]}}});
        assert_eq!(accepted(&schema), json!({"properties": {"const": {"anyOf": [{"enum": [1]}]}}}));
    }
}
