//! Tests of whole replies in each model family's form.

use ghostswarm_protocol::ToolDeclaration;
use serde_json::json;

use super::*;

/// `JSON` stands for the arguments, and `TEXT` for the first one's value.
const MARKED: &[&str] = &[
    r#"<tool_call>{"name": "f", "arguments": JSON}</tool_call>"#,
    "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>TEXT</arg_value><arg_key>n</arg_key><arg_value>2</arg_value></tool_call>",
    "<tool_calls><tool_call>f<tool_sep><arg_key>s</arg_key><arg_value>TEXT</arg_value><arg_key>n</arg_key><arg_value>2</arg_value></tool_call></tool_calls>",
    "<seed:tool_call><function=f><parameter=s>TEXT</parameter><parameter=n>2</parameter></function></seed:tool_call>",
    "<function=f>\n<parameter=s>\nTEXT\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>\n</tool_call>",
    "<function=f>JSON</function>",
    r#"<minimax:tool_call><invoke name="f"><parameter name="s">TEXT</parameter><parameter name="n">2</parameter></invoke></minimax:tool_call>"#,
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\nJSON\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>JSON<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    r#"<｜DSML｜tool_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="s" string="true">TEXT</｜DSML｜parameter><｜DSML｜parameter name="n" string="false">2</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>"#,
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>JSON<|tool_call_end|><|tool_calls_section_end|>",
    r#"<|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|><|open|>argument key="s" type="string"<|sep|>TEXT<|close|>argument<|sep|><|open|>argument key="n" type="number"<|sep|>2<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>"#,
    r#"[TOOL_CALLS] [{"name": "f", "arguments": JSON}]"#,
    "[TOOL_CALLS]f[ARGS]JSON",
    "[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]JSON",
    r#"<|python_tag|>{"name": "f", "parameters": JSON}<|eom_id|>"#,
    "<|python_start|>[f(s='TEXT', n=2)]<|python_end|>",
    "<function_calls>f(s=\"TEXT\", n=2)\n</function_calls>",
    r#"<|tool_call>call:f{s:<|"|>TEXT<|"|>,n:2}<tool_call|>"#,
    "<start_function_call>call:f{s:<escape>TEXT<escape>,n:2}<end_function_call>",
    "<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>JSON<|call|>",
    "<|start|>assistant to=functions.f<|channel|>commentary json<|message|>JSON",
    r#"<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "f", "parameters": JSON}]<|END_ACTION|>"#,
    r#"<|tool_call|>[{"name": "f", "arguments": JSON}]"#,
    r#"<|tools_prefix|>[{"f": JSON}]<|tools_suffix|>"#,
];
const BARE: [&str; 2] = [r#"{"name": "f", "parameters": JSON}"#, "[f(s='TEXT', n=2)]"];
const TEXT: &str = "a} </tool_call> [THINK] </think> b";

fn written(form: &str) -> String {
    form.replace("JSON", r#"{"s": "TEXT", "n": "2"}"#).replace("TEXT", TEXT)
}

/// Returns the reply's text and calls, and asserts that chunks and streaming make no difference.
fn read(text: &str) -> (String, Vec<String>) {
    let types = json!({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}});
    let prompt =
        Prompt { tools: vec![ToolDeclaration::server_tool("f", "", &types)], ..Prompt::default() };
    let characters: Vec<_> = text.split_inclusive(|_| true).collect();
    let [cut, whole] = [&characters[..], &[text]].map(|chunks| {
        let mut reader = ReplyReader::new(&prompt, false, true);
        let deltas: Vec<_> =
            chunks.iter().flat_map(|chunk| reader.push(Delta::Text((*chunk).into()))).collect();
        let ParsedReply { reply, last, .. } = reader.finish(ReplyEnd::default());
        let shown = deltas.into_iter().chain(last).filter_map(|delta| match delta {
            Delta::Text(text) => Some(text),
            Delta::Thinking(_) => None,
        });
        assert_eq!(shown.collect::<String>(), reply.text, "{text}");
        let calls =
            reply.tool_calls.into_iter().map(|it| it.function.name + &it.function.arguments);
        (reply.text, calls.collect::<Vec<_>>())
    });
    assert_eq!(cut, whole, "{text}");
    whole
}

#[test]
fn every_familys_call_runs_with_the_schemas_types() {
    let call = format!("f{}", json!({"s": TEXT, "n": 2}));
    for form in MARKED.iter().map(|form| written(form)) {
        let (text, calls) = read(&format!("<think>hm</think>Reading.\n{form}\n{form}"));
        assert_eq!((text.trim(), calls), ("Reading.", vec![call.clone(); 2]), "{form}");
    }
    // A bare call has no marks that would show a thinking mark to be inside one of its values.
    for form in BARE.map(|form| written(form).replace(TEXT, "a")) {
        assert_eq!(read(&form), (String::new(), vec![r#"f{"s":"a","n":2}"#.into()]), "{form}");
    }
}

#[test]
fn every_familys_call_is_text_where_it_is_quoted() {
    for form in MARKED.iter().chain(&BARE).map(|form| written(form).replace(TEXT, "a")) {
        let line = form.replace(['\n', '`'], "");
        for text in [
            format!("So:\n````\n{form}\n````"),
            format!("Write `{line}`."),
            format!("> {line}"),
            format!("It wrote \"first {line} and then {line}\"."),
            format!("For example, {line} would do it."),
        ] {
            assert_eq!(read(&text), (text.clone(), Vec::new()));
        }
    }
}

#[test]
fn the_marks_nested_in_a_quoted_call_are_text_too() {
    let (xml, json) = ("<function=f>\n</function>", r#"<tool_call>{"name": "f"}</tool_call>"#);
    for (open, inner, close) in
        [("<tool_call>", xml, "</tool_call>"), ("<tool_calls>", json, "</tool_calls>")]
    {
        let shown = format!("1. Example:\n   {open}\n{inner}\n{inner}\n{close}\n");
        assert_eq!(read(&format!("{shown}{json}")), (shown, vec!["f{}".into()]));
    }
}

#[test]
fn json_that_only_resembles_a_call_is_text() {
    for text in [
        r#"{"name": "Ada", "parameters": {}}"#,
        r#"{"name": "f"}"#,
        r#"{"name": "f", "parameters": {"type": "object", "properties": {}}}"#,
        r#"{"name": "f", "parameters": {}} is how a call looks."#,
        "[f](https://example.com) and </function>",
        "Mistral writes [TOOL_CALLS] before its calls.",
    ] {
        assert_eq!(read(text), (text.into(), Vec::new()));
    }
}
