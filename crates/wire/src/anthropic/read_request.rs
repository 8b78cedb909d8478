//! Translates a client's request into a prompt.

use std::sync::LazyLock;

use ghostswarm_protocol::{
    Api, Extra, Passthrough, Prompt, RunError, Sampling, ToolDeclaration, excerpt,
};
use serde_json::{Value, json};

use super::{
    read_messages::{self, Warnings},
    request::{
        MessagesRequest, OutputConfig, ThinkingConfig, Tool, ToolChoice, ToolMode, effort_of_budget,
    },
};

/// The declarations of the tools that Anthropic defines and a client runs. Claude knows them by
/// heart, so a request gives only their type.
static CLIENT_TOOLS: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("client_tools.json")).expect("the file is valid JSON")
});

/// Anthropic's hosted tools, and the server's tools that do the same.
const HOSTED_TOOLS: [(&str, &str); 3] =
    [("web_search", "web_search"), ("web_fetch", "fetch_page"), ("code_execution", "execute_code")];

/// Fields that refer to state at Anthropic, or start work there that no budget would cover.
const HOSTED_FIELDS: [&str; 3] = ["container", "mcp_servers", "context_management"];

/// A client's request in neutral form.
#[derive(Debug)]
pub struct Translation {
    pub prompt: Prompt,
    /// The names of the server's tools that stand in for the hosted tools in the request.
    pub hosted_tools: Vec<String>,
    pub warnings: Vec<String>,
}

impl MessagesRequest {
    pub fn translate(self) -> Result<Translation, RunError> {
        let Self { system, messages, thinking, mut other, .. } = self;
        if self.max_tokens == Some(0) {
            return Err(RunError::invalid("max_tokens", "`max_tokens` must be at least 1"));
        }
        let mut warnings = Warnings::default();
        let messages = read_messages::read(system, messages, &mut warnings)?;
        let (tools, hosted_tools) = tools(self.tools.unwrap_or_default(), &mut warnings)?;
        let is_serial = |choice: &ToolChoice| choice.disable_parallel_tool_use;
        let is_serial = self.tool_choice.as_ref().and_then(is_serial) == Some(true);
        let tool_choice = match self.tool_choice {
            Some(choice) => tool_choice(choice.mode, &tools, &mut warnings),
            None => None,
        };

        other.retain(|_, value| !value.is_null());
        for field in HOSTED_FIELDS.into_iter().filter(|it| other.shift_remove(*it).is_some()) {
            warnings.add(format!("`{field}` was left out, since it needs Anthropic's own servers"));
        }
        let mut output = self.output_config.unwrap_or_default();
        // `output_format` is the older name of `output_config.format`.
        let format = output.format.take().or(other.shift_remove("output_format"));
        let sampling = Sampling {
            temperature: self.temperature,
            top_p: self.top_p,
            stop: self.stop_sequences.unwrap_or_default(),
            reasoning_effort: reasoning_effort(thinking.as_ref(), &output),
            response_format: format.map(response_format).transpose()?,
            passthrough: passthrough(other, thinking, output),
            ..Sampling::default()
        };
        let prompt = Prompt {
            messages,
            sampling,
            max_tokens: self.max_tokens,
            tools,
            tool_choice,
            parallel_tool_calls: is_serial.then_some(false),
            ..Prompt::default()
        };
        Ok(Translation { prompt, hosted_tools, warnings: warnings.into_vec() })
    }
}

/// Returns the client's own tools, and the names of the server's tools that it asks for.
fn tools(
    tools: Vec<Tool>,
    warnings: &mut Warnings,
) -> Result<(Vec<ToolDeclaration>, Vec<String>), RunError> {
    let (mut declared, mut hosted) = (Vec::new(), Vec::new());
    for (index, tool) in tools.into_iter().enumerate() {
        let Tool { kind, name, description, input_schema, strict, cache_control, mut other } = tool;
        let kind = kind.unwrap_or_else(|| "custom".into());
        let family = kind.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
        other.retain(|_, value| !value.is_null());
        let left_out = |why: &str| format!("the tool `{}` was left out: {why}", excerpt(&kind, 60));

        if let Some((_, ours)) = HOSTED_TOOLS.iter().find(|(theirs, _)| *theirs == family) {
            if other.contains_key("allowed_domains") || other.contains_key("blocked_domains") {
                warnings.add(left_out("this server cannot keep it to certain domains"));
                continue;
            }
            if !hosted.iter().any(|name| name == ours) {
                hosted.push((*ours).to_owned());
            }
        } else {
            let mut function = match (family, CLIENT_TOOLS.get(family)) {
                ("custom", _) => {
                    json!({"parameters": input_schema.unwrap_or_else(|| json!({"type": "object"}))})
                }
                (_, Some(function)) => function.clone(),
                (_, None) => {
                    warnings.add(left_out("this server has no such tool"));
                    continue;
                }
            };
            if name.is_empty() {
                let param = format!("tools[{index}].name");
                return Err(RunError::invalid(&param, format!("`{param}` is required")));
            }
            function["name"] = name.as_str().into();
            description.into_iter().for_each(|text| function["description"] = text.into());
            strict.into_iter().for_each(|strict| function["strict"] = strict.into());
            let mut tool = json!({"type": "function", "function": function});
            cache_control.into_iter().for_each(|mark| tool["cache_control"] = mark);
            declared.push(ToolDeclaration::of_client(&name, &tool));
        }
        for field in other.keys() {
            warnings.add(format!("`{}` of a tool was left out", excerpt(field, 60)));
        }
    }
    Ok((declared, hosted))
}

fn tool_choice(
    mode: ToolMode,
    tools: &[ToolDeclaration],
    warnings: &mut Warnings,
) -> Option<Value> {
    match mode {
        ToolMode::Auto => None,
        ToolMode::None => Some("none".into()),
        ToolMode::Any if !tools.is_empty() => Some("required".into()),
        ToolMode::Tool { name } if tools.iter().any(|tool| *tool.name == *name) => {
            Some(json!({"type": "function", "function": {"name": name}}))
        }
        ToolMode::Any | ToolMode::Tool { .. } => {
            warnings.add("`tool_choice` was left out: it forces none of the client's tools".into());
            None
        }
    }
}

/// Returns the effort for nodes of other APIs. Anthropic's get the client's own fields.
fn reasoning_effort(thinking: Option<&ThinkingConfig>, output: &OutputConfig) -> Option<String> {
    let effort = match (output.effort.as_deref(), thinking) {
        (_, Some(thinking)) if !thinking.is_on() => return None,
        (Some("xhigh" | "max"), _) => "high",
        (Some(effort), _) => effort,
        (None, Some(thinking)) => thinking.budget_tokens.map_or("medium", effort_of_budget),
        (None, None) => return None,
    };
    Some(effort.into())
}

fn response_format(format: Value) -> Result<Value, RunError> {
    if format["type"] != "json_schema" || !format["schema"].is_object() {
        let message = "`output_config.format` must be of type `json_schema`, with a `schema`";
        return Err(RunError::invalid("output_config.format", message));
    }
    Ok(
        json!({"type": "json_schema", "json_schema": {"name": "output", "schema": format["schema"]}}),
    )
}

fn passthrough(
    mut fields: Extra,
    thinking: Option<ThinkingConfig>,
    output: OutputConfig,
) -> Option<Passthrough> {
    fields.extend(thinking.map(|thinking| ("thinking".to_owned(), json!(thinking))));
    if output != OutputConfig::default() {
        fields.insert("output_config".into(), json!(output));
    }
    (!fields.is_empty()).then_some(Passthrough { api: Api::Anthropic, fields })
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::{Content, FileSource, Part, Role};

    use super::{read_messages::OWN_SIGNATURE, *};

    fn translate(request: Value) -> Result<Translation, RunError> {
        serde_json::from_value::<MessagesRequest>(request).unwrap().translate()
    }

    #[test]
    fn tool_results_become_messages_and_only_thinking_signed_by_anthropic_is_kept() {
        let Translation { prompt, warnings, .. } = translate(json!({"system": "Be brief.", "messages": [
            {"role": "user", "content": "One."},
            {"role": "user", "content": "Two."},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "ours", "signature": OWN_SIGNATURE},
                {"type": "thinking", "thinking": "theirs", "signature": "c2ln"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "tool_use", "id": "t", "name": "read", "input": {"path": "a"}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "t", "content": "gone", "is_error": true},
                {"type": "document", "title": "a", "source": {"type": "text", "data": "hi"}},
            ]},
        ]}))
        .unwrap();
        let [system, user, assistant, result, last] = &prompt.messages[..] else { panic!() };
        assert_eq!((system.role, &*user.content.text()), (Role::System, "One.\nTwo."));
        let thinking: Vec<_> = assistant.provider_data.thinking.iter().map(|it| &it.text).collect();
        assert_eq!(thinking, ["theirs"]);
        assert_eq!(assistant.tool_calls[0].function.arguments, r#"{"path":"a"}"#);
        assert!(result.is_error && result.tool_call_id.as_deref() == Some("t"));
        let Content::Parts(parts) = &last.content else { panic!() };
        let Part::File { file } = &parts[0] else { panic!() };
        assert_eq!(file.source, FileSource::Url("data:text/plain;base64,aGk=".into()));
        assert!(warnings[0].contains("server_tool_use"), "{warnings:?}");
    }

    #[test]
    fn each_kind_of_tool_is_declared_served_or_left_out_with_a_warning() {
        let Translation { prompt, hosted_tools, warnings } = translate(json!({
            "messages": [{"role": "user", "content": "Hi"}],
            "tools": [
                {"name": "mine", "input_schema": {"type": "object"}},
                {"type": "bash_20250124", "name": "bash"},
                {"type": "web_search_20250305", "name": "web_search", "allowed_domains": null},
                {"type": "web_fetch_20260209", "name": "web_fetch", "allowed_domains": ["a.example"]},
                {"type": "advisor_20260301", "name": "advisor"},
            ],
            "tool_choice": {"type": "tool", "name": "mine", "disable_parallel_tool_use": true},
        }))
        .unwrap();
        assert_eq!(prompt.tools.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["mine", "bash"]);
        assert!(prompt.tools[1].function()["parameters"]["properties"]["command"].is_object());
        assert_eq!(prompt.tool_choice.unwrap()["function"]["name"], "mine");
        assert_eq!(prompt.parallel_tool_calls, Some(false));
        assert_eq!(hosted_tools, ["web_search"]);
        assert!(warnings[0].contains("advisor") && warnings[1].contains("domains"), "{warnings:?}");
    }

    #[test]
    fn a_block_that_cannot_be_served_is_refused_by_name() {
        let asking = |block: Value| json!({"messages": [{"role": "user", "content": [block]}]});
        let error = translate(asking(json!({"type": "hologram"}))).unwrap_err();
        assert_eq!(error.message, "`messages[0].content` has a block of unknown type `hologram`");
        let error = serde_json::from_value::<MessagesRequest>(asking(json!({"type": "text"})));
        assert_eq!(error.unwrap_err().to_string(), "missing field `text`");
    }
}
