//! Parses an action written in AutoGPT's format: `{"thoughts", "action", "action_input"}`.

use ghostswarm_protocol::structured::finding::{Found, json_in};
use ghostswarm_runs::llm::QuoteDetector;
use serde_json::{Map, Value};

/// How many levels of arrays and broken JSON are searched for an action. Each level may read the
/// whole reply again.
const MAX_NESTING: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) struct Action {
    pub thoughts: String,
    pub tool: String,
    input: Value,
}

impl Action {
    /// Returns the first action in a reply that is not merely quoted, or the reason why there is
    /// none.
    pub fn read(reply: &str) -> Result<Self, String> {
        let (mut why, mut quotes, mut read) = (None, QuoteDetector::default(), 0);
        for Found { text, value } in objects_in(reply, MAX_NESTING) {
            // `text` is a slice of `reply`.
            let start = text.as_ptr().addr() - reply.as_ptr().addr();
            reply[read..start].chars().for_each(|character| quotes.read(character));
            read = start;
            let is_quoted = quotes.is_quoted() || quotes.is_inline_code();
            match value {
                Ok(object) if is_quoted => {
                    // Skip the object, because the quotation marks inside it do not close a
                    // quotation around it.
                    read = start + text.len();
                    quotes.read('}');
                    if object["action"].is_string() {
                        why.get_or_insert_with(|| "its action is only quoted or indented".into());
                    }
                }
                Ok(mut object) if object["action"].is_string() => {
                    let [thoughts, tool] =
                        ["thoughts", "action"].map(|field| match object[field].take() {
                            Value::String(text) => text.trim().to_owned(),
                            Value::Null => String::new(),
                            other => other.to_string(),
                        });
                    return Ok(Self { thoughts, tool, input: object["action_input"].take() });
                }
                Ok(_) => {
                    why.get_or_insert_with(|| "its JSON has no `action` that names a tool".into());
                }
                Err(error) if reply[start..].contains("action") => {
                    let error = error.trim_start_matches("it is not valid JSON: ");
                    why.get_or_insert_with(|| format!("its JSON is not valid: {error}"));
                }
                Err(_) => {}
            }
        }
        Err(why.unwrap_or_else(|| "it holds no action".into()))
    }

    /// Converts the input to arguments for a tool with this JSON Schema. A bare value fills the
    /// only required parameter that is not an enum, and each missing required enum gets its first
    /// value.
    pub fn arguments(self, schema: &Value) -> Value {
        let properties = &schema["properties"];
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let (enums, free): (Vec<_>, Vec<_>) =
            required.partition(|name| properties[*name]["enum"].is_array());
        let has_required =
            |object: &Map<String, Value>| free.iter().all(|name| object.contains_key(*name));
        let parsed_input = self
            .input
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .filter(has_required);
        let mut arguments = match (parsed_input.map_or(self.input, Value::Object), &free[..]) {
            (Value::Object(object), _) if has_required(&object) || self.tool != "complete" => {
                object
            }
            (Value::Null, _) | (_, [] | [_, _, ..]) => Map::new(),
            (bare, [name]) => Map::from_iter([((*name).into(), bare)]),
        };
        for name in enums.into_iter().filter(|_| !free.is_empty()) {
            arguments.entry(name).or_insert_with(|| properties[name]["enum"][0].clone());
        }
        arguments.into()
    }
}

/// Returns the JSON objects in `text`, valid or broken, in order. Arrays and broken JSON are
/// searched too, because models wrap an action in a list or in doubled braces.
fn objects_in(text: &str, levels: usize) -> Vec<Found<'_>> {
    let mut objects = Vec::new();
    for found in json_in(text, false) {
        let (inside, is_object) = (&found.text[1..], found.text.starts_with('{'));
        let is_valid_object = is_object && found.value.is_ok();
        if is_object {
            objects.push(found);
        }
        if !is_valid_object && levels > 1 {
            objects.extend(objects_in(inside, levels - 1));
        }
    }
    objects
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_action_is_found_bare_fenced_or_among_prose() {
        let form =
            r#"{"thoughts": "I need {it}.", "action": "read_file", "action_input": "a.txt"}"#;
        let action = || Action {
            thoughts: "I need {it}.".into(),
            tool: "read_file".into(),
            input: "a.txt".into(),
        };
        for reply in [
            form.into(),
            format!("```json\n{form}\n```"),
            format!("With {{x}} and {{}}: {form} Done."),
            format!("[{form}]"),
            format!("{{{form}}}"),
        ] {
            assert_eq!(Action::read(&reply), Ok(action()), "{reply}");
        }
    }

    #[test]
    fn a_reply_without_an_action_gives_the_reason() {
        for (reply, why) in [
            ("Paris {", "holds no action"),
            (r#"> {"action": "think"}"#, "only quoted"),
            (r#"It said "do {"action": "a"} and {"action": "b"}"."#, "only quoted"),
            (r#"One writes `{"action": "think"}`."#, "only quoted"),
            ("So:\n\n    {\"action\": \"think\"}", "only quoted"),
            (
                r#"{"action": "think", "action_input": }"#,
                "not valid: expected value at line 1 column 37",
            ),
            (r#"{"example": {"action": "think"}}"#, "no `action`"),
        ] {
            assert!(Action::read(reply).unwrap_err().contains(why), "{reply}");
        }
    }

    #[test]
    fn an_input_becomes_the_tools_arguments() {
        let code = json!({"required": ["language", "code"], "properties": {"language": {"enum": ["python", "bash"]}}});
        let (result, file) =
            (json!({"required": ["result"]}), json!({"required": ["path", "content"]}));
        for (tool, schema, input, arguments) in [
            (
                "execute_code",
                &code,
                json!("print(1)"),
                json!({"code": "print(1)", "language": "python"}),
            ),
            (
                "execute_code",
                &code,
                json!({"language": "bash", "code": "ls"}),
                json!({"language": "bash", "code": "ls"}),
            ),
            (
                "write_file",
                &file,
                json!(r#"{"path": "a", "content": "b"}"#),
                json!({"path": "a", "content": "b"}),
            ),
            ("write_file", &file, json!("a"), json!({})),
            ("complete", &result, json!(r#"{"total": 3}"#), json!({"result": r#"{"total": 3}"#})),
            ("complete", &result, json!({"total": 3}), json!({"result": {"total": 3}})),
        ] {
            let action = Action { thoughts: String::new(), tool: tool.into(), input };
            assert_eq!(action.arguments(schema), arguments);
        }
    }
}
