//! Comparing answers by their fields.

use serde_json::{Map, Value};

/// Up to here, a float that is whole is exactly that integer.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// The field of that name, or else at that path of names with dots between. One that is left out
/// is null.
pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value
        .get(name)
        .unwrap_or_else(|| name.split('.').fold(value, |value, name| &value[name]))
}

/// Equal, and written alike, for values that differ only in the order of keys or as 1 and 1.0 do.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let mut fields: Map<_, _> = fields
                .iter()
                .map(|(name, value)| (name.clone(), canonical(value)))
                .collect();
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

/// What a vote compares: the one field named, an object of several, or with none the whole.
pub fn selected(value: &Value, names: &[String]) -> Value {
    match names {
        [] => value.clone(),
        [name] => field(value, name).clone(),
        _ => names
            .iter()
            .map(|name| (name.clone(), field(value, name).clone()))
            .collect(),
    }
}
