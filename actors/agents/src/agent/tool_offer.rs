//! `ToolOffer`: the server's tools that an agent is shown and may use.
//!
//! The list is made once for a run. Providers put it at the very start of the prompt, so a change
//! would void their whole cache. A tool that the agent finds later is called through `call_tool`.

use std::sync::Arc;

use ghostswarm_protocol::{Event, FunctionCall, Prompt, ToolCall, ToolDeclaration};
use ghostswarm_runs::{llm::tokens, run::Run};
use serde_json::{Value, json};

use super::{loop_policy::LoopPolicy, request::AgentRequest};
use crate::{
    services::Services,
    tools::{Tool, is_allowed, is_memory_tool},
};

const FIND_TOOLS: &str = "find_tools";
const CALL_TOOL: &str = "call_tool";

pub(super) struct ToolOffer<'a> {
    /// The names of the tools that the agent may use. `None` allows all of them.
    pub only: Option<&'a [String]>,
    /// The tools that the agent has even if `only` does not name them.
    pub always: &'static [&'static str],
    /// The owner's script tools. They are loaded only when a name matches none of the server's
    /// tools.
    pub scripts: Vec<Arc<dyn Tool>>,
    instructions: &'static str,
}

impl<'a> ToolOffer<'a> {
    /// Adds the tools that can work now to the request's prompt.
    pub async fn make(
        run: &Run,
        services: &Services,
        request: &mut AgentRequest<'a>,
        policy: &impl LoopPolicy,
    ) -> Self {
        let (prompt, limits) = (&mut request.prompt, services.models.limits(request.route));
        let mut scripts = Vec::new();
        let mut offered: Vec<_> = match request.tools {
            _ if !limits.takes_tools
                || prompt.tool_choice.as_ref().is_some_and(|choice| {
                    choice != "auto" && (choice == "none" || !prompt.tools.is_empty())
                }) =>
            {
                Vec::new()
            }
            Some([]) => Vec::new(),
            Some(names) => {
                // A job may resume before the MCP servers are up.
                Box::pin(services.until_mcp_ready()).await;
                if request.memory && names.iter().any(|name| services.tools().find(name).is_none())
                {
                    scripts = Box::pin(services.tools().scripts_of(run.owner()))
                        .await
                        .unwrap_or_else(|error| {
                            let message = format!("the user's own tools are left out: {error}");
                            run.emit(Event::Warning { message });
                            Vec::new()
                        });
                }
                services
                    .tools()
                    .all()
                    .chain(scripts.iter().cloned())
                    .filter(|tool| is_allowed(&**tool, Some(names), true))
                    .map(|tool| tool.spec().declaration.clone())
                    .collect()
            }
            // Many servers cannot hold a reply to a format and allow calls at once.
            None if prompt.sampling.structured() => Vec::new(),
            None => services
                .tools()
                .offered_by_default()
                .await
                .map(|tool| tool.spec().declaration.clone())
                .collect(),
        };
        offered.retain(|tool| request.memory || !is_memory_tool(&tool.name));
        offered.retain(|tool| prompt.tools.iter().all(|client_tool| client_tool.name != tool.name));
        if request.tools.is_none()
            && limits.window.is_some_and(|window| 2 * tokens::of_tools(&offered) > window)
        {
            offered.clear();
        }
        let only = if offered.is_empty() { Some(&[][..]) } else { request.tools };
        let (instructions, always) = (policy.instructions(), policy.tools());
        for tool in always
            .iter()
            .filter(|_| limits.takes_tools)
            .filter_map(|name| services.tools().find(name))
        {
            if !services.tools().is_disabled(&*tool) && !offered.contains(&tool.spec().declaration)
            {
                offered.push(tool.spec().declaration.clone());
            }
        }
        if offered.iter().any(|tool| &*tool.name == FIND_TOOLS)
            && prompt.tools.iter().all(|client_tool| &*client_tool.name != CALL_TOOL)
        {
            offered.push(call_tool());
        }
        if !offered.is_empty() {
            prompt.instruct(instructions);
            prompt.tools.extend(offered);
        }
        Self { only, always, scripts, instructions }
    }

    /// Removes from the prompt what was added. Returns false, and changes nothing, if the tools
    /// were asked for by name or a reply has begun.
    pub fn withdraw(&mut self, run: &Run, prompt: &mut Prompt) -> bool {
        if self.only.is_some() || !self.always.is_empty() || run.has_sent_deltas() {
            return false;
        }
        self.only = Some(&[]);
        prompt.tools.retain(|tool| tool.is_client_tool);
        let system = prompt.messages.remove(0).content;
        prompt.instruct(system.text().trim_end_matches(self.instructions).trim_end());
        run.emit(Event::Warning {
            message: "the budget has no room for the server's tools, so they are left out".into(),
        });
        true
    }
}

fn call_tool() -> ToolDeclaration {
    let arguments = json!({"type": "object", "additionalProperties": true});
    let parameters = json!({
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": arguments},
        "required": ["name", "arguments"],
    });
    ToolDeclaration::server_tool(CALL_TOOL, "Call a tool that find_tools has shown.", &parameters)
}

/// Returns the call that a call of `call_tool` stands for, and any other call as it is.
pub(super) fn unwrapped(call: &ToolCall) -> ToolCall {
    let inner = || {
        let outer: Value = serde_json::from_str(&call.function.arguments).ok()?;
        let arguments = match &outer["arguments"] {
            Value::Null => "{}".into(),
            Value::String(json) => json.clone(),
            object => object.to_string(),
        };
        Some(FunctionCall { name: outer["name"].as_str()?.into(), arguments })
    };
    let function = (call.function.name == CALL_TOOL).then(inner).flatten();
    ToolCall { function: function.unwrap_or_else(|| call.function.clone()), ..call.clone() }
}
