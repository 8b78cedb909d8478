//! Completes a request's body with the node's `extra_body` and the client's passed-through fields,
//! and takes out what the node has refused.

use std::hash::{DefaultHasher, Hash, Hasher};

use ghostswarm_protocol::{Api, Extra, excerpt};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use crate::{
    api::{Call, ModelApi, Request},
    dialect::{Change, Scope},
    error::plain_field,
    prepare::client_temperature,
};

/// Budgets and streaming depend on these fields, so only ghostswarm sets them.
const RESERVED_FIELDS: [&str; 13] = [
    "model",
    "messages",
    "contents",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n",
    "generationConfig.maxOutputTokens",
    "generationConfig.candidateCount",
    "generation_config.max_output_tokens",
    "generation_config.candidate_count",
];
/// With these fields a client could get round a budget, choose another model or server, or reach
/// state that the server keeps for others. The operator may set them in `extra_body`.
const OPERATOR_FIELDS: [&str; 28] = [
    "speed",
    "best_of",
    "n_cmpl",
    "n_predict",
    "num_predict",
    "max_new_tokens",
    "options",
    "generationConfig",
    "generation_config",
    "extra_body",
    "extra_headers",
    "headers",
    "models",
    "fallbacks",
    "preset",
    "deployment_id",
    "custom_llm_provider",
    "user_config",
    "api_base",
    "base_url",
    "api_key",
    "kv_transfer_params",
    "chat_template",
    "prompt",
    "background",
    "conversation",
    "previous_response_id",
    "cachedContent",
];

/// Returns a field of `extra_body` that only ghostswarm may set, if it has one.
pub fn reserved_field(extra_body: &Extra) -> Option<&'static str> {
    RESERVED_FIELDS.into_iter().find(|path| get(extra_body, path).is_some())
}

/// A request that is ready to send.
pub(crate) struct Body {
    pub request: Request,
    /// The paths of the client's options that are sent, and can be left out.
    pub optional: Vec<String>,
    /// Those of them that ghostswarm does not interpret.
    pub passed: Vec<String>,
    /// The hash of the client's options, including those that are left out.
    pub options_hash: u64,
}

impl Body {
    pub fn of(api: &dyn ModelApi, call: &Call<'_>, mut request: Request) -> Self {
        let mut fields = call.endpoint.extra_body.clone();
        // The temperature is already in `call.sampling`, and a client's format replaces the node's.
        fields.shift_remove("temperature");
        if call.prompt.sampling.structured() {
            fields.shift_remove("response_format");
        }
        let passed = pass_through(api, call, &mut fields, &mut request);
        fields.retain(|name, _| !api.rewritten_fields().contains(&name.as_str()));
        if call.prompt.is_vote_sample {
            remove_determinism(&mut fields);
        }
        merge(&mut fields, std::mem::take(&mut request.fields));
        fields.retain(|name, _| request.raw.iter().all(|(raw, _)| raw != name));

        if client_temperature(call.prompt).is_none() {
            let ours = request.optional.extract_if(.., |path| path.ends_with("temperature"));
            request.hints.extend(ours);
        }
        let optional = request.optional.iter().map(|path| (*path).to_owned());
        let mut optional: Vec<_> = optional.chain(passed.iter().cloned()).collect();
        let mut hasher = DefaultHasher::new();
        (call.prompt.tools.is_empty(), &call.sampling.reasoning_effort).hash(&mut hasher);
        optional.iter().for_each(|path| (path, get(&fields, path)).hash(&mut hasher));
        let options_hash = hasher.finish();

        for change in &call.dialect.0 {
            let Change::Without { path, scope } = change else { continue };
            let is_hint = request.hints.contains(&path.as_str());
            let applies = match *scope {
                Scope::Hint => is_hint,
                Scope::HintWithTools => is_hint && !call.prompt.tools.is_empty(),
                Scope::SameOptions(hash) => hash == options_hash,
                Scope::ThisCall => true,
            };
            if applies && remove(&mut fields, path) && !is_hint {
                request.warnings.push(left_out(path, "the model's server refused it"));
            }
        }
        optional.retain(|path| get(&fields, path).is_some());
        request.hints.retain(|path| get(&fields, path).is_some());
        let passed = passed.into_iter().filter(|path| optional.contains(path)).collect();
        request.fields = fields;
        Self { request, optional, passed, options_hash }
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Request { fields, raw, .. } = &self.request;
        let mut map = serializer.serialize_map(None)?;
        fields.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        raw.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

/// Adds the client's uninterpreted fields to `fields`, and returns their paths.
fn pass_through(
    api: &dyn ModelApi,
    call: &Call<'_>,
    fields: &mut Extra,
    request: &mut Request,
) -> Vec<String> {
    if call.api != Api::Chat && call.prompt.choices > Some(1) {
        request.warnings.push(left_out("n", "the model's API writes one reply at a time"));
    }
    let Some(passthrough) = &call.sampling.passthrough else { return Vec::new() };
    let mut passed = Vec::new();
    for (name, value) in &passthrough.fields {
        let path = if passthrough.api == call.api {
            Some(name.as_str())
        } else {
            api.counterparts().iter().find(|(from, _)| from == name).map(|(_, path)| *path)
        };
        // Some servers read a field's name in any case, or in camel case too.
        let plain_name = plain_field(name);
        let is_barred =
            RESERVED_FIELDS.iter().chain(&OPERATOR_FIELDS).any(|it| plain_field(it) == plain_name)
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        match path {
            Some("") => {}
            _ if is_barred => request.warnings.push(left_out(name, "a request may not set it")),
            None => request.warnings.push(left_out(name, "the model's API has no such field")),
            Some(path) => {
                let nested = path.rsplit('.').fold(value.clone(), |inner, key| json!({key: inner}));
                if let Value::Object(nested) = nested {
                    merge(fields, nested);
                }
                // A field that the translation also sets cannot be left out as a whole.
                if get(&request.fields, path).is_none() {
                    passed.push(path.to_owned());
                }
            }
        }
    }
    passed
}

fn left_out(field: &str, why: &str) -> String {
    format!("`{}` was left out, because {why}", excerpt(field, 80))
}

/// Removes the settings that would make all samples of a vote the same.
fn remove_determinism(fields: &mut Extra) {
    fields.retain(|name, value| match name.as_str() {
        "seed" | "random_seed" => false,
        "top_p" | "topP" | "temperature" => value.as_f64() > Some(0.0),
        "top_k" | "topK" => *value != 1,
        _ => true,
    });
    if let Some(Value::Object(config)) = fields.get_mut("generationConfig") {
        remove_determinism(config);
    }
}

/// Sets `fields` in `into`. Objects are merged, and other values are replaced.
fn merge(into: &mut Extra, fields: Extra) {
    for (name, value) in fields {
        match (into.get_mut(&name), value) {
            // Objects of different types, such as two tool choices, must not be mixed.
            (Some(Value::Object(old)), Value::Object(new))
                if old.get("type").zip(new.get("type")).is_none_or(|(old, new)| old == new) =>
            {
                merge(old, new)
            }
            (_, value) => drop(into.insert(name, value)),
        }
    }
}

fn get<'a>(fields: &'a Extra, path: &str) -> Option<&'a Value> {
    match path.split_once('.') {
        Some((first, rest)) => get(fields.get(first)?.as_object()?, rest),
        None => fields.get(path),
    }
}

/// Removes the field at `path`, and any object that this leaves empty. Returns whether it was there.
fn remove(fields: &mut Extra, path: &str) -> bool {
    let Some((first, rest)) = path.split_once('.') else {
        return fields.shift_remove(path).is_some();
    };
    let Some(Value::Object(inner)) = fields.get_mut(first) else { return false };
    let was_there = remove(inner, rest);
    if was_there && inner.is_empty() {
        fields.shift_remove(first);
    }
    was_there
}
