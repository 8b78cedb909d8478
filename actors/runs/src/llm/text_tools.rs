//! Tool calls as text: reading the forms that models write, and writing a prompt for a model
//! that has no native calls.

use ghostswarm_protocol::{
    Content, FunctionCall, Message, Prompt, Role, ToolCall, ToolDeclaration,
};
use serde_json::{Map, Value, json};

const INSTRUCTIONS: &str = include_str!("../../../prompts/text_tools.md");

/// Parses the calls in one block. A block that cannot be parsed becomes a call without a name, so
/// that the model receives an error for it.
pub(super) fn calls_in(block: &str, tools: &[ToolDeclaration]) -> Vec<ToolCall> {
    let block = block.trim().trim_start_matches("```").trim_start_matches("json").trim_start();
    let functions = if block.starts_with('<') {
        from_xml(block, tools).unwrap_or_default()
    } else {
        from_json(block)
    };
    let unreadable = functions
        .is_empty()
        .then(|| FunctionCall { name: String::new(), arguments: block.to_owned() });
    functions
        .into_iter()
        .chain(unreadable)
        .map(|function| ToolCall { id: ToolCall::fresh_id(), function, ..ToolCall::default() })
        .collect()
}

fn from_json(block: &str) -> Vec<FunctionCall> {
    let values =
        serde_json::Deserializer::from_str(block).into_iter::<Value>().map_while(Result::ok);
    let objects =
        values.flat_map(|value| if let Value::Array(list) = value { list } else { vec![value] });
    let function = |object: Value| {
        let object = object.get("function").filter(|inner| inner.is_object()).unwrap_or(&object);
        let arguments = match object.get("arguments").or(object.get("parameters")) {
            Some(Value::String(text)) if !text.trim().is_empty() => text.clone(),
            None | Some(Value::Null | Value::String(_)) => "{}".into(),
            Some(value) => value.to_string(),
        };
        Some(FunctionCall { name: object["name"].as_str()?.to_owned(), arguments })
    };
    objects.map(function).collect::<Option<_>>().unwrap_or_default()
}

fn from_xml(mut rest: &str, tools: &[ToolDeclaration]) -> Option<Vec<FunctionCall>> {
    let mut functions: Vec<(&str, Value, Map<String, Value>)> = Vec::new();
    while let Some((_, tag)) = rest.split_once('<') {
        rest = if let Some(tag) = tag.strip_prefix("function") {
            let (name, after) = named_tag(tag)?;
            let declared =
                tools.iter().find(|tool| &*tool.name == name).map(ToolDeclaration::function);
            functions.push((name, declared.unwrap_or_default(), Map::new()));
            after
        } else if let Some(tag) = tag.strip_prefix("parameter") {
            let ((parameter, after), (_, declared, arguments)) =
                (named_tag(tag)?, functions.last_mut()?);
            let (value, after) = xml_value(after)?;
            arguments.insert(
                parameter.into(),
                typed(&value, &declared["parameters"]["properties"][parameter]),
            );
            after
        } else {
            tag
        };
    }
    Some(
        functions
            .into_iter()
            .map(|(name, _, arguments)| FunctionCall {
                name: name.into(),
                arguments: Value::Object(arguments).to_string(),
            })
            .collect(),
    )
}

/// Returns a parameter's value, and the text that follows it.
fn xml_value(mut text: &str) -> Option<(String, &str)> {
    let mut sections = Vec::new();
    while let Some(data) = text.trim_start().strip_prefix("<![CDATA[") {
        let (section, after) = data.split_once("]]>")?;
        sections.push(section);
        text = after;
    }
    if !sections.is_empty() {
        return Some((sections.concat(), text));
    }
    text.split_once("</parameter>").map(|(value, rest)| (trim_one_newline(value).into(), rest))
}

/// Returns the name in `=NAME>` or ` name="NAME">`, and the text that follows it.
fn named_tag(tag: &str) -> Option<(&str, &str)> {
    let (inside, rest) = tag.split_once('>')?;
    Some((inside.split_once('=')?.1.trim().trim_matches(['"', '\'']), rest))
}

/// Removes at most one newline from each end.
fn trim_one_newline(value: &str) -> &str {
    let value = value.strip_prefix("\r\n").or(value.strip_prefix('\n')).unwrap_or(value);
    value.strip_suffix("\r\n").or(value.strip_suffix('\n')).unwrap_or(value)
}

/// Converts a value to the type in its schema, because XML itself has only text.
fn typed(value: &str, schema: &Value) -> Value {
    let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let types: String = choices
        .chain([schema])
        .filter_map(|choice| choice.get("type"))
        .map(Value::to_string)
        .collect();
    if types.is_empty() || types.contains("string") {
        return value.into();
    }
    let json = if types.contains("boolean") { value.to_lowercase() } else { value.to_owned() };
    serde_json::from_str(&json).unwrap_or_else(|_| value.into())
}

/// Rewrites the prompt with its tools, calls and results as plain messages.
pub(super) fn as_text(prompt: &Prompt) -> Prompt {
    let mut messages: Vec<Message> = Vec::new();
    let mut after_result = false;
    for message in &prompt.messages {
        let is_result = message.role == Role::Tool;
        let follows_result = std::mem::replace(&mut after_result, is_result);
        if is_result {
            let response = format!("<tool_response>\n{}\n</tool_response>", message.content.text());
            match messages.last_mut().filter(|_| follows_result) {
                Some(Message { content: Content::Text(text), .. }) => {
                    text.extend(["\n", &response])
                }
                _ => messages.push(Message::new(Role::User, response)),
            }
        } else if message.tool_calls.is_empty() {
            messages.push(message.clone());
        } else {
            let calls = message.tool_calls.iter().map(|ToolCall { function, .. }| {
                let arguments = serde_json::from_str(&function.arguments)
                    .unwrap_or_else(|_| json!(function.arguments));
                format!(
                    "<tool_call>{}</tool_call>",
                    json!({"name": function.name, "arguments": arguments})
                )
            });
            let lines: Vec<_> =
                [message.content.text().into_owned()].into_iter().chain(calls).collect();
            messages.push(Message::new(Role::Assistant, lines.join("\n").trim_start()));
        }
    }
    let mut plain = Prompt { tools: Vec::new(), ..prompt.with_messages(messages) };
    if prompt.may_call_tools() {
        let list: Vec<_> = prompt.tools.iter().map(|tool| tool.function().to_string()).collect();
        let requirement = match &prompt.tool_choice {
            Some(choice) if choice == "required" => "\nYou must call a tool now.".into(),
            Some(choice) => choice["function"]["name"]
                .as_str()
                .map(|name| format!("\nYou must call {name} now."))
                .unwrap_or_default(),
            None => String::new(),
        };
        plain.instruct(&format!("{INSTRUCTIONS}{}{requirement}", list.join("\n")));
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_values_keep_their_white_space_and_take_their_type_from_the_schema() {
        let types = json!({"properties": {"code": {"type": "string"}, "n": {"type": "integer"}, "id": {"type": "string"}, "all": {"type": "boolean"}}});
        let block = "<function=f>\n<parameter=code>\n\n  x < 1\n\n</parameter><parameter=n>\n3\n</parameter>\
                     <parameter=id>3</parameter><parameter=all>True</parameter></function>";
        let [call] = &calls_in(block, &[ToolDeclaration::server_tool("f", "", &types)])[..] else {
            panic!()
        };
        assert_eq!(
            call.function.arguments,
            json!({"code": "\n  x < 1\n", "n": 3, "id": "3", "all": true}).to_string()
        );
    }

    #[test]
    fn two_functions_in_one_block_keep_their_own_parameters() {
        let block = "<function=w><parameter=p><![CDATA[a]]]]><![CDATA[>b]]></parameter></function><function=r><parameter=p>c</parameter></function>";
        let calls: Vec<_> = calls_in(block, &[])
            .into_iter()
            .map(|call| call.function.name + &call.function.arguments)
            .collect();
        assert_eq!(calls, [r#"w{"p":"a]]>b"}"#, r#"r{"p":"c"}"#]);
    }

    #[test]
    fn a_block_that_cannot_be_read_is_a_call_without_a_name() {
        for block in ["", "{'name': 'f'}", "{\"arguments\": {}}", "<function=f><parameter=a>x"] {
            assert_eq!(calls_in(block, &[])[0].function.name, "", "{block}");
        }
    }
}
