//! Reads the tool calls in a block of text, whichever of the forms in `marks` they have.

use ghostswarm_protocol::{FunctionCall, ToolCall, ToolDeclaration};
use serde_json::{Map, Value};

use super::{
    literals::{self, eat, word},
    marks::{
        BEFORE_ARGUMENTS, BEFORE_ID, BEFORE_NAME, CALLS, FUNCTION_TAGS, KEY_VALUE_TAGS,
        PARAMETER_TAGS,
    },
};

/// Parses the calls in one block. What cannot be parsed becomes a call without a name, so that the
/// model receives an error for it.
pub(super) fn calls_in(block: &str) -> Vec<ToolCall> {
    let (mut functions, unread) = read(block);
    if functions.is_empty() || unread.contains(['{', '=']) {
        functions.push(FunctionCall { name: String::new(), arguments: unread.trim().to_owned() });
    }
    functions.into_iter().map(with_id).collect()
}

/// Returns the calls of a reply that consists of nothing else, though it has no marks.
pub(super) fn bare_calls_in(reply: &str, tools: &[ToolDeclaration]) -> Option<Vec<ToolCall>> {
    let (functions, unread) = read(reply);
    let is_offered = |call: &FunctionCall| tools.iter().any(|tool| *tool.name == call.name);
    // A tool's declaration also has a `name` and `parameters`.
    let is_declaration = |call: &FunctionCall| {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        arguments["type"] == "object" && arguments["properties"].is_object()
    };
    let has_arguments =
        ["(", "\"arguments\"", "\"parameters\""].iter().any(|it| reply.contains(it));
    let are_calls = functions.iter().all(|call| is_offered(call) && !is_declaration(call));
    (has_arguments && are_calls && !functions.is_empty() && unread.trim().is_empty())
        .then(|| functions.into_iter().map(with_id).collect())
}

fn with_id(function: FunctionCall) -> ToolCall {
    ToolCall { id: ToolCall::fresh_id(), function, ..ToolCall::default() }
}

/// Returns the calls at the start of `rest`, and the text that could not be read.
fn read(mut rest: &str) -> (Vec<FunctionCall>, &str) {
    let mut functions = Vec::new();
    loop {
        // A mark that ends with `=` goes on with the tool's name, and so belongs to the call.
        let opens = CALLS.iter().map(|marks| marks.open).filter(|open| !open.ends_with('='));
        let marks = opens.chain(CALLS.iter().map(|marks| marks.close)).chain(BEFORE_NAME);
        while marks.clone().any(|mark| eat(&mut rest, mark)) {}
        let mut after = rest.trim_start();
        let found = match after.chars().next() {
            Some('<') => from_tags(&mut after),
            Some('{') => from_json(&mut after),
            Some('[') => from_json(&mut after).or_else(|| {
                eat(&mut after, "[");
                literals::list(&mut after, "]", |rest| named(rest, false))
            }),
            _ => named(&mut after, functions.is_empty()).map(|function| vec![function]),
        };
        match found.filter(|found| !found.is_empty()) {
            Some(found) => functions.extend(found),
            None => return (functions, rest),
        }
        rest = after;
    }
}

/// Parses one JSON value. It consumes nothing unless that holds calls.
fn from_json(rest: &mut &str) -> Option<Vec<FunctionCall>> {
    let (value, after) = json_value(rest)?;
    let function = |object: Value| {
        let object = object.get("function").filter(|inner| inner.is_object()).unwrap_or(&object);
        let field = |names: [&str; 2]| names.into_iter().find_map(|name| object.get(name));
        let (name, arguments) = match (field(["name", "tool_name"]), object.as_object()?) {
            (Some(name), _) => (name.as_str()?, field(["arguments", "parameters"])),
            // Apertus writes the tool's name as the only key.
            (None, only) if only.len() == 1 && field(["arguments", "parameters"]).is_none() => {
                let (name, arguments) = only.iter().find(|(_, value)| value.is_object())?;
                (name.as_str(), Some(arguments))
            }
            (None, _) => return None,
        };
        let arguments = match arguments {
            Some(Value::String(text)) if !text.trim().is_empty() => text.clone(),
            None | Some(Value::Null | Value::String(_)) => "{}".into(),
            Some(value) => value.to_string(),
        };
        Some(FunctionCall { name: name.to_owned(), arguments })
    };
    let objects = if let Value::Array(list) = value { list } else { vec![value] };
    let functions = objects.into_iter().map(function).collect::<Option<_>>()?;
    *rest = after;
    Some(functions)
}

fn json_value(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

/// Parses a call that starts with the tool's name. One that `may_be_bare` needs no arguments.
fn named(rest: &mut &str, may_be_bare: bool) -> Option<FunctionCall> {
    let name = word(rest)?.to_owned();
    if BEFORE_ID.iter().any(|mark| eat(rest, mark)) {
        word(rest)?;
    }
    while BEFORE_ARGUMENTS.iter().any(|mark| eat(rest, mark)) {}
    let next = rest.trim_start();
    let arguments = if let Some(json) = json_object(rest) {
        json
    } else if next.starts_with(['{', '(']) {
        literals::arguments(rest)?
    } else {
        let arguments = keys_and_values(rest)?;
        let has_ended = next.starts_with('<') || (may_be_bare && next.is_empty());
        has_ended.then_some(arguments)?
    };
    Some(FunctionCall { name, arguments: arguments.to_string() })
}

fn json_object(rest: &mut &str) -> Option<Value> {
    let (object, after) = json_value(rest).filter(|(value, _)| value.is_object())?;
    *rest = after;
    Some(object)
}

fn keys_and_values(rest: &mut &str) -> Option<Value> {
    let mut arguments = Map::new();
    while let Some([key, value]) = KEY_VALUE_TAGS.iter().find(|[key, _]| eat(rest, key.0)) {
        let (name, mut after) = rest.split_once(key.1)?;
        eat(&mut after, value.0).then_some(())?;
        let (text, after) = after.split_once(value.1)?;
        arguments.insert(name.trim().into(), text.into());
        *rest = after;
    }
    Some(arguments.into())
}

/// Parses all the calls that are written as XML or the like. Their values stay strings.
fn from_tags(rest: &mut &str) -> Option<Vec<FunctionCall>> {
    let mut functions: Vec<(&str, Value)> = Vec::new();
    while let Some(at) = rest.find('<') {
        *rest = &rest[at..];
        if FUNCTION_TAGS.iter().any(|tag| eat(rest, tag)) {
            let name = named_tag(rest)?;
            let is_json = rest.trim_start().starts_with('{');
            functions.push((name, if is_json { json_object(rest)? } else { Map::new().into() }));
        } else if let Some((_, close)) = PARAMETER_TAGS.iter().find(|(open, _)| eat(rest, open)) {
            let name = named_tag(rest)?;
            functions.last_mut()?.1[name] = xml_value(rest, close)?.into();
        } else {
            *rest = &rest[1..];
        }
    }
    *rest = "";
    let function = |(name, arguments): (&str, Value)| FunctionCall {
        name: name.into(),
        arguments: arguments.to_string(),
    };
    Some(functions.into_iter().map(function).collect())
}

fn xml_value(rest: &mut &str, close: &str) -> Option<String> {
    let mut sections = Vec::new();
    while eat(rest, "<![CDATA[") {
        let (section, after) = rest.split_once("]]>")?;
        sections.push(section);
        *rest = after;
    }
    if !sections.is_empty() {
        return Some(sections.concat());
    }
    let (value, after) = rest.split_once(close)?;
    *rest = after;
    // Only the models that write plain XML put a value on lines of its own.
    Some(if close == "</parameter>" { trim_one_newline(value) } else { value }.into())
}

/// Parses the end of a tag, such as `=NAME>` or ` name="NAME" string="true">`, for its name.
fn named_tag<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (inside, after) = rest.split_once('>')?;
    *rest = after;
    let value = inside.split_once('=')?.1.trim();
    value.strip_prefix(['"', '\'']).map_or(Some(value), |quoted| quoted.split(['"', '\'']).next())
}

/// Removes at most one newline from each end.
fn trim_one_newline(value: &str) -> &str {
    let value = value.strip_prefix("\r\n").or(value.strip_prefix('\n')).unwrap_or(value);
    value.strip_suffix("\r\n").or(value.strip_suffix('\n')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(block: &str) -> Vec<String> {
        calls_in(block).into_iter().map(|it| it.function.name + &it.function.arguments).collect()
    }

    #[test]
    fn xml_values_keep_their_white_space_and_stay_with_their_function() {
        let block = "<function=w><parameter=p><![CDATA[a]]]]><![CDATA[>b]]></parameter></function>\
                     <function=r>\n<parameter=p>\n\n  x < 1\n\n</parameter></function>";
        assert_eq!(shown(block), [r#"w{"p":"a]]>b"}"#, r#"r{"p":"\n  x < 1\n"}"#]);
    }

    #[test]
    fn python_literals_become_json() {
        let block =
            r#"[f(s='it\'s \u00e9\n', l=[1, -2.5, (True, None)], d={'k': """a"b"""},), g()]"#;
        let first = r#"f{"s":"it's é\n","l":[1,-2.5,[true,null]],"d":{"k":"a\"b"}}"#;
        assert_eq!(shown(block), [first, "g{}"]);
    }

    #[test]
    fn a_block_that_cannot_be_read_is_a_call_without_a_name() {
        let deep = format!("f(a={}", "[".repeat(100_000));
        for block in [
            "",
            "{'name': 'f'}",
            "{\"arguments\": {}}",
            "<function=f><parameter=a>x",
            "f<arg_key>a</arg_key><arg_value>x",
            "two words",
            &deep,
        ] {
            assert_eq!(calls_in(block)[0].function.name, "", "{block}");
        }
    }
}
