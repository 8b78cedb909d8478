//! Compares structured answers by their fields.

use serde_json::{Map, Value};

/// Below this value, a whole float represents its integer exactly.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// Returns the field with this name, or else at this dotted path. A missing field is null.
pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.get(name).unwrap_or_else(|| name.split('.').fold(value, |value, name| &value[name]))
}

/// Normalises a value, so that the order of keys and the difference between 1 and 1.0 no longer
/// matter.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let mut fields: Map<_, _> =
                fields.iter().map(|(name, value)| (name.clone(), canonical(value))).collect();
            fields.sort_keys();
            fields.into()
        }
        _ => match value.as_f64() {
            Some(number) if number.fract() == 0.0 && number.abs() < LARGEST_EXACT => {
                (number as i64).into()
            }
            _ => value.clone(),
        },
    }
}

/// Returns what a vote compares: the one named field, an object of several, or the whole value if
/// none is named.
pub fn selected(value: &Value, names: &[String]) -> Value {
    match names {
        [] => value.clone(),
        [name] => field(value, name).clone(),
        _ => names.iter().map(|name| (name.clone(), field(value, name).clone())).collect(),
    }
}
