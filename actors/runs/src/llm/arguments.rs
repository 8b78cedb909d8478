//! Converts a tool call's arguments to the types in the tool's schema. Open models often write a
//! number as a string, and some forms of call have only strings.

use serde_json::Value;

/// How many references and unions are followed from one schema, since they may form a cycle.
const MAX_VARIANTS: usize = 64;

/// Converts each value that has none of the types that its schema allows, if it spells a value that
/// has one. Returns whether anything changed.
pub fn coerce_arguments(arguments: &mut Value, schema: &Value) -> bool {
    coerce(arguments, vec![schema], schema)
}

/// `schemas` are alternatives, any one of which the value may match.
fn coerce<'a>(value: &mut Value, schemas: Vec<&'a Value>, root: &'a Value) -> bool {
    let variants = variants(schemas, root);
    let is_allowed = |value: &Value| variants.iter().any(|variant| allows(variant, value));
    let converted = (!is_allowed(value)).then(|| respelled(value)).flatten().filter(is_allowed);
    let mut changed = converted.map(|converted| *value = converted).is_some();
    let parts = |part: &dyn Fn(&'a Value) -> Option<&'a Value>| -> Vec<&'a Value> {
        variants.iter().filter_map(|variant| part(variant)).collect()
    };
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let schemas = parts(&|variant| {
                    variant["properties"].get(name).or(variant.get("additionalProperties"))
                });
                changed |= !schemas.is_empty() && coerce(field, schemas, root);
            }
        }
        Value::Array(items) => {
            let schemas = parts(&|variant| variant.get("items"));
            for item in items {
                changed |= !schemas.is_empty() && coerce(item, schemas.clone(), root);
            }
        }
        _ => {}
    }
    changed
}

/// Replaces references and unions with the schemas that they stand for.
fn variants<'a>(mut pending: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut variants = Vec::new();
    for _ in 0..MAX_VARIANTS {
        let Some(schema) = pending.pop() else { break };
        let target = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        let unions =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        let before = pending.len();
        pending.extend(unions.flatten().take(MAX_VARIANTS).chain(target));
        if pending.len() == before || schema.get("type").is_some() {
            variants.push(schema);
        }
    }
    variants
}

fn allows(schema: &Value, value: &Value) -> bool {
    let has_type = |name: &Value| match (name.as_str().unwrap_or_default(), value) {
        ("integer", Value::Number(number)) => !number.is_f64(),
        (name, Value::Number(_)) => name == "number",
        (name, Value::String(_)) => name == "string",
        (name, Value::Bool(_)) => name == "boolean",
        (name, Value::Array(_)) => name == "array",
        (name, Value::Object(_)) => name == "object",
        (name, Value::Null) => name == "null",
    };
    match &schema["type"] {
        Value::Null => schema["enum"].as_array().is_none_or(|choices| choices.contains(value)),
        Value::Array(names) => names.iter().any(has_type),
        name => has_type(name),
    }
}

/// Returns the value of another type that `value` spells, if there is one.
fn respelled(value: &Value) -> Option<Value> {
    let whole = |value: Value| match value.as_f64() {
        Some(number) if value.is_f64() && number.fract() == 0.0 && number.abs() < 1e15 => {
            Value::from(number as i64)
        }
        _ => value,
    };
    match value {
        Value::String(text) => match text.trim() {
            "True" | "TRUE" => Some(true.into()),
            "False" | "FALSE" => Some(false.into()),
            "None" => Some(Value::Null),
            json => serde_json::from_str(json).ok().map(whole),
        },
        // A fraction is not turned into a string, because parsing has lost its spelling, as in 3.10.
        Value::Number(number) if number.is_f64() => {
            Some(whole(value.clone())).filter(|whole| !whole.is_f64())
        }
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_of_the_wrong_type_is_converted() {
        let optional = json!({"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]});
        let list = json!({"type": "array", "items": {"properties": {"n": optional}}});
        for (schema, written, meant) in [
            (json!({"type": "integer"}), json!("2"), json!(2)),
            (json!({"type": "integer"}), json!(2.0), json!(2)),
            (json!({"type": "integer"}), json!("2.5"), json!("2.5")),
            (json!({"type": ["boolean", "null"]}), json!("True"), json!(true)),
            (json!({"type": "string"}), json!(12), json!("12")),
            (json!({"type": ["string", "integer"]}), json!("007"), json!("007")),
            (json!({"enum": [1, 2]}), json!("2"), json!(2)),
            (json!({}), json!("2"), json!("2")),
            (json!({"$ref": "#/properties/x"}), json!("2"), json!("2")),
            (list, json!(r#"[{"n": "3"}, {"n": "None"}]"#), json!([{"n": 3}, {"n": null}])),
        ] {
            let schema = json!({"properties": {"x": schema}, "$defs": {"n": {"type": "integer"}}});
            let mut arguments = json!({"x": written});
            assert_eq!(coerce_arguments(&mut arguments, &schema), written != meant, "{schema}");
            assert_eq!(arguments["x"], meant);
        }
    }
}
