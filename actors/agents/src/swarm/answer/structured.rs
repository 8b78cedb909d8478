//! Compares structured replies field by field. Free text is compared as any other answer is, and
//! whatever the schema pins down is compared exactly.

use serde_json::Value;

use super::{extent::undecorated, meaning::Meaning, task::Task, words::contradict};

/// In a normalised value, each text starts with one of these marks.
const FREE: char = '~';
const EXACT: char = '=';
/// A schema with one of these keywords makes every character of a text count.
const PINNING: [&str; 4] = ["enum", "const", "pattern", "format"];
/// The most schemas that are followed for one value.
const MAX_SCHEMAS: usize = 64;
/// In a larger reply, the further texts are compared exactly.
const MAX_FREE_TEXTS: usize = 500;

/// Returns the value with each free text replaced by its meaning, and each set in one order.
pub(super) fn normalized(value: &Value, schema: &Value, task: &Task) -> Value {
    Normalizer { root: schema, task, texts: 0 }.value(value, vec![schema])
}

/// Whether two normalised values differ only in free texts that may mean the same.
pub(super) fn may_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) if a != b => {
            let texts = a.strip_prefix(FREE).zip(b.strip_prefix(FREE));
            texts.is_some_and(|(a, b)| !a.is_empty() && !b.is_empty() && !contradict(a, b))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| may_equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| may_equal(a, b))
        }
        _ => a == b,
    }
}

/// Returns the free text that is all of a normalised value, or its only field.
pub(super) fn only_free_text(value: &Value) -> Option<&str> {
    match value {
        Value::Object(fields) if fields.len() == 1 => only_free_text(fields.values().next()?),
        _ => value.as_str()?.strip_prefix(FREE),
    }
}

struct Normalizer<'a> {
    root: &'a Value,
    task: &'a Task,
    texts: usize,
}

impl<'a> Normalizer<'a> {
    fn value(&mut self, value: &Value, schemas: Vec<&'a Value>) -> Value {
        let schemas = self.expanded(schemas);
        match value {
            Value::String(text) => {
                let is_pinned = |schema: &&Value| PINNING.iter().any(|key| !schema[key].is_null());
                self.texts += 1;
                // Indentation matters in a text of several lines, which may be code.
                let is_exact = schemas.iter().any(is_pinned) || text.trim().contains('\n');
                match is_exact || self.texts > MAX_FREE_TEXTS {
                    true => format!("{EXACT}{text}").into(),
                    false => {
                        format!("{FREE}{}", Meaning::of(undecorated(text), self.task).key()).into()
                    }
                }
            }
            Value::Array(items) => {
                let of_item = |index: usize| {
                    let of = |schema: &&'a Value| [&schema["prefixItems"][index], &schema["items"]];
                    schemas.iter().flat_map(of).collect()
                };
                let mut items: Vec<_> = (0..)
                    .zip(items)
                    .map(|(index, item)| self.value(item, of_item(index)))
                    .collect();
                if schemas.iter().any(|schema| schema["uniqueItems"] == true) {
                    items.sort_by_cached_key(Value::to_string);
                }
                items.into()
            }
            Value::Object(fields) => {
                let field = |(name, field): (&String, &Value)| {
                    let of = |schema: &&'a Value| {
                        schema["properties"].get(name).or(schema.get("additionalProperties"))
                    };
                    (name.clone(), self.value(field, schemas.iter().filter_map(of).collect()))
                };
                fields.iter().map(field).collect()
            }
            _ => value.clone(),
        }
    }

    /// Adds the schemas that these refer to, or are composed of.
    fn expanded(&self, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        schemas.retain(|schema| schema.is_object());
        let mut next = 0;
        while let Some(&schema) = schemas.get(next).filter(|_| next < MAX_SCHEMAS) {
            let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            schemas.extend(pointer.and_then(|pointer| self.root.pointer(pointer)));
            let lists = ["allOf", "anyOf", "oneOf"].map(|key| schema[key].as_array());
            schemas.extend(lists.into_iter().flatten().flatten());
            next += 1;
        }
        schemas.truncate(MAX_SCHEMAS);
        schemas
    }
}
