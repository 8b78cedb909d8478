//! `McpTool`: one tool of an MCP server, as the agent sees it.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    ToolDeclaration, ToolResult,
    ports::{RemoteTool, ToolServer},
};
use serde_json::Value;

use super::{
    Access, Context, LastingChange, OpensUrls, Safety, Spec, TextSource, Tool, UserData,
    is_built_in,
};
use crate::services::Services;

/// OpenAI's limit on a tool's name.
const MAX_NAME_CHARS: usize = 64;

pub(super) struct McpTool {
    spec: Spec,
    server: Arc<dyn ToolServer>,
    /// The tool's name on its MCP server.
    name: String,
}

impl McpTool {
    pub fn all_of(server: Arc<dyn ToolServer>) -> Vec<Arc<dyn Tool>> {
        server
            .listing()
            .tools
            .iter()
            .map(|tool| Arc::new(Self::new(server.clone(), tool)) as _)
            .collect()
    }

    fn new(server: Arc<dyn ToolServer>, tool: &RemoteTool) -> Self {
        let allowed = |character: char| {
            if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' }
        };
        let written = format!("{}__{}", server.name(), tool.name);
        let name: String = written.chars().map(allowed).take(MAX_NAME_CHARS).collect();
        let spec = Spec {
            declaration: ToolDeclaration::server_tool(&name, &tool.description, &tool.parameters),
            // An alias is never a built-in tool's name, or allowing the built-in `write_file` would
            // also allow an MCP server's.
            aliases: [written, tool.name.clone()]
                .into_iter()
                .filter(|alias| !is_built_in(alias))
                .collect(),
            uses: &[],
            access: if tool.read_only { Access::Repeatable } else { Access::AtMostOnce },
            offered_by_default: false,
            safety: Safety {
                text: TextSource::Outside,
                opens: OpensUrls::AnyArgument,
                user_data: UserData::None,
                lasting_change: LastingChange::Never,
            },
            runs_on_remote_worker: false,
        };
        Self { spec, server, name: tool.name.clone() }
    }
}

impl Tool for McpTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, _: &Services) -> Option<String> {
        self.server
            .listing()
            .down
            .map(|why| format!("the MCP server `{}` is down: {why}", self.server.name()))
    }

    /// The MCP server validates the arguments against its own schema.
    fn validate_arguments(&self, arguments: &Value) -> Result<(), String> {
        arguments.as_object().map(drop).ok_or_else(|| "expected an object".into())
    }

    fn call<'a>(&'a self, _: &'a Context<'a>, arguments: Value) -> LocalBoxFuture<'a, ToolResult> {
        let arguments =
            if let Value::Object(arguments) = arguments { arguments } else { Default::default() };
        self.server
            .call(&self.name, arguments)
            .map(|result| result.map_or_else(ToolResult::failure, ToolResult::text))
            .boxed_local()
    }
}
