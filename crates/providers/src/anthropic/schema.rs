//! Rewrites JSON schemas into the forms that Anthropic accepts.

use ghostswarm_protocol::Extra;
use serde_json::{Value, json};

const STRING_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// Returns a tool's `input_schema`, which must be of type `object` with no alternatives at its top.
pub(super) fn of_tool(parameters: Value) -> Value {
    let Value::Object(mut schema) = parameters else { return json!({"type": "object"}) };
    let mut removed = Extra::new();
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let Some(variants) = schema.shift_remove(keyword) else { continue };
        let listed = variants.as_array().into_iter().flatten();
        for (name, property) in listed.filter_map(|it| it["properties"].as_object()).flatten() {
            if let Value::Object(all) = schema.entry("properties").or_insert_with(|| json!({})) {
                all.entry(name).or_insert_with(|| property.clone());
            }
        }
        removed.insert(keyword.into(), variants);
    }
    schema.insert("type".into(), "object".into());
    describe(&mut schema, removed);
    Value::Object(schema)
}

/// Returns the schema in the subset that Anthropic can enforce, with the other constraints moved
/// into descriptions. Returns `None` if that subset would forbid what the schema is meant to hold,
/// as it does for a map with free keys.
pub(super) fn enforceable(schema: &Value) -> Option<Value> {
    let fields = schema.as_object()?;
    let (mut kept, mut removed) = (Extra::new(), Extra::new());
    for (keyword, value) in fields {
        let (keyword, value) = match keyword.as_str() {
            "$schema" | "$id" | "$comment" => continue,
            "properties" | "$defs" | "definitions" => {
                let each = value.as_object()?.iter();
                let each = each.map(|(name, schema)| Some((name.clone(), enforceable(schema)?)));
                (keyword.as_str(), Value::Object(each.collect::<Option<_>>()?))
            }
            "anyOf" | "oneOf" | "allOf" => {
                let variants = value.as_array()?.iter().map(enforceable).collect::<Option<_>>()?;
                (if keyword == "allOf" { "allOf" } else { "anyOf" }, Value::Array(variants))
            }
            "items" => ("items", enforceable(value)?),
            "additionalProperties" if *value != false => return None,
            "patternProperties" | "prefixItems" => return None,
            _ if is_enforced(keyword, value) => (keyword.as_str(), value.clone()),
            _ => {
                removed.insert(keyword.clone(), value.clone());
                continue;
            }
        };
        kept.insert(keyword.into(), value);
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |all| all);
    if types.iter().any(|kind| kind == "object") {
        if !kept.contains_key("properties") && !kept.contains_key("additionalProperties") {
            return None;
        }
        kept.insert("additionalProperties".into(), false.into());
    }
    let has_type =
        ["type", "$ref", "anyOf", "allOf", "enum", "const"].iter().any(|it| kept.contains_key(*it));
    describe(&mut kept, removed);
    has_type.then_some(Value::Object(kept))
}

fn is_enforced(keyword: &str, value: &Value) -> bool {
    match keyword {
        "type"
        | "required"
        | "additionalProperties"
        | "enum"
        | "const"
        | "$ref"
        | "title"
        | "description"
        | "default" => true,
        "format" => value.as_str().is_some_and(|format| STRING_FORMATS.contains(&format)),
        "minItems" => value.as_u64().is_some_and(|least| least <= 1),
        _ => false,
    }
}

/// Adds the `removed` keywords to the schema's description, where the model still reads them.
fn describe(schema: &mut Extra, removed: Extra) {
    if !removed.is_empty() {
        let before = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{before}\n\n{}", Value::Object(removed));
        schema.insert("description".into(), description.trim_start().into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_that_anthropic_refuses_move_into_descriptions() {
        let schema = json!({"type": "object", "properties": {
            "minimum": {"type": "integer", "minimum": 1},
            "pet": {"oneOf": [{"type": "string", "format": "uuid"}, {"type": "null"}]},
        }});
        let expected = json!({"type": "object", "additionalProperties": false, "properties": {
            "minimum": {"type": "integer", "description": r#"{"minimum":1}"#},
            "pet": {"anyOf": [{"type": "string", "format": "uuid"}, {"type": "null"}]},
        }});
        assert_eq!(enforceable(&schema), Some(expected.clone()));
        assert_eq!(enforceable(&expected), Some(expected));
    }

    #[test]
    fn a_schema_with_free_keys_or_values_is_not_narrowed() {
        let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
        for free in [map, json!({"type": "object"}), json!({}), json!(true)] {
            assert_eq!(enforceable(&json!({"type": "array", "items": free})), None);
        }
    }

    #[test]
    fn a_tools_schema_becomes_one_object() {
        assert_eq!(of_tool(Value::Null), json!({"type": "object"}));
        let schema =
            of_tool(json!({"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}));
        assert_eq!(schema["properties"], json!({"a": {}, "b": {}}));
        assert!(schema["type"] == "object" && schema["anyOf"].is_null());
    }
}
