//! Takes fields out of JSON whose shape is not known.

use std::hash::{DefaultHasher, Hash, Hasher};

use ghostswarm_protocol::Extra;
use serde_json::Value;

/// OpenAI's limit on the length of a tool's name and of a call's id.
pub const LONGEST_NAME: usize = 64;

/// Takes a field. It gives null if the field is missing, or `object` is not an object.
pub fn take(object: &mut Value, field: &str) -> Value {
    object.get_mut(field).map(Value::take).unwrap_or_default()
}

pub fn string(object: &mut Value, field: &str) -> Result<String, String> {
    match take(object, field) {
        Value::String(text) => Ok(text),
        _ => Err(format!("lacks the string `{field}`")),
    }
}

/// Copies those of `fields` that are not null.
pub fn pick(object: &Value, fields: &[&str]) -> Extra {
    let given = fields.iter().filter(|field| !object[field].is_null());
    given.map(|field| ((*field).to_owned(), object[field].clone())).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Makes a name of at most [`LONGEST_NAME`] characters from the start of `name` and a hash of `key`.
pub fn hashed_name(name: &str, key: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let start: String = name.chars().take(LONGEST_NAME - 13).collect();
    format!("{start}_{:012x}", hasher.finish() >> 16)
}
