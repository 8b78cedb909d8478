//! The fields with which a client can make a call cost more than its node's price, so that no
//! reservation would cover it.

use ghostswarm_protocol::Prompt;
use serde_json::Value;

/// Each such field, with the values that cost nothing extra.
const FIELDS: [(&str, &[&str]); 7] = [
    ("service_tier", &["auto", "default", "flex", "standard", "standard_only", "on_demand"]),
    ("inference_geo", &["global"]),
    ("web_search_options", &[]),
    ("search_parameters", &[]),
    ("plugins", &[]),
    ("prediction", &[]),
    ("audio", &[]),
];

/// Returns the prompt without those fields, if it has any, and passes `warn` a message for each.
pub(super) fn without(prompt: &Prompt, warn: impl Fn(String)) -> Option<Box<Prompt>> {
    let fields = &prompt.sampling.passthrough.as_ref()?.fields;
    let mut trimmed: Option<Box<Prompt>> = None;
    for (name, free) in FIELDS {
        let is_free = |value: &Value| value.is_null() || free.iter().any(|free| value == free);
        if !fields.get(name).is_none_or(is_free) {
            let copy = trimmed.get_or_insert_with(|| Box::new(prompt.clone()));
            copy.sampling.passthrough.as_mut()?.fields.shift_remove(name);
            warn(format!(
                "`{name}` was left out, because it costs more than the node's price, and a limit in dollars applies"
            ));
        }
    }
    trimmed
}
