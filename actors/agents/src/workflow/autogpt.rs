//! Reading an action in AutoGPT's form: `{"thoughts", "action", "action_input"}`.

use ghostswarm_runs::llm::Examples;
use serde_json::{Deserializer, Map, Value};

/// Each try may read the rest of the reply.
const BRACES_TRIED: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) struct Action {
    pub thoughts: String,
    pub tool: String,
    input: Value,
}

impl Action {
    /// The first action in a reply that is not merely quoted, or why there is none.
    pub fn read(reply: &str) -> Result<Self, String> {
        let (mut why, mut from) = (None, 0);
        let (mut examples, mut read) = (Examples::default(), 0);
        for _ in 0..BRACES_TRIED {
            let Some(start) = reply[from..].find('{').map(|at| from + at) else { break };
            let mut values = Deserializer::from_str(&reply[start..]).into_iter::<Value>();
            from = start + 1;
            reply[read..start].chars().for_each(|character| examples.read(character));
            read = start;
            let is_quoted = examples.is_quoted() || examples.is_inline_code();
            match values.next() {
                Some(Ok(object)) if is_quoted => {
                    // The marks inside the JSON close no quotation around it.
                    from = start + values.byte_offset();
                    read = from;
                    examples.read('}');
                    if object["action"].is_string() {
                        why.get_or_insert_with(|| "its action is only quoted or indented".into());
                    }
                }
                Some(Ok(mut object)) if object["action"].is_string() => {
                    let [thoughts, tool] =
                        ["thoughts", "action"].map(|field| match object[field].take() {
                            Value::String(text) => text.trim().to_owned(),
                            Value::Null => String::new(),
                            other => other.to_string(),
                        });
                    return Ok(Self { thoughts, tool, input: object["action_input"].take() });
                }
                Some(Ok(_)) => {
                    from = start + values.byte_offset();
                    why.get_or_insert_with(|| "its JSON has no `action` that names a tool".into());
                }
                Some(Err(error)) if reply[start..].contains("action") => {
                    why.get_or_insert_with(|| format!("its JSON is not valid: {error}"));
                }
                _ => {}
            }
        }
        Err(why.unwrap_or_else(|| "it holds no action".into()))
    }

    /// The input as arguments for a tool with this JSON Schema. A bare value is the one required
    /// parameter that is not a choice, and each choice gets its first option.
    pub fn arguments(self, schema: &Value) -> Value {
        let properties = &schema["properties"];
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let (choices, free): (Vec<_>, Vec<_>) =
            required.partition(|name| properties[*name]["enum"].is_array());
        let has_them =
            |object: &Map<String, Value>| free.iter().all(|name| object.contains_key(*name));
        let written =
            self.input.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(has_them);
        let mut arguments = match (written.map_or(self.input, Value::Object), &free[..]) {
            (Value::Object(object), _) if has_them(&object) || self.tool != "complete" => object,
            (Value::Null, _) | (_, [] | [_, _, ..]) => Map::new(),
            (bare, [name]) => Map::from_iter([((*name).into(), bare)]),
        };
        for name in choices.into_iter().filter(|_| !free.is_empty()) {
            arguments.entry(name).or_insert_with(|| properties[name]["enum"][0].clone());
        }
        arguments.into()
    }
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
        ] {
            assert_eq!(Action::read(&reply), Ok(action()), "{reply}");
        }
    }

    #[test]
    fn a_reply_without_one_gives_the_reason() {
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
