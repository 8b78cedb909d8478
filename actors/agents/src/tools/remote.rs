//! The tools of MCP servers.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Declaration, ToolResult,
    ports::{RemoteTool, ToolServer},
};
use serde_json::Value;

use super::{Access, Context, Spec, Tool, Toolbox, is_built_in};

/// OpenAI's limit on a tool's name.
const LONGEST_NAME: usize = 64;

pub(super) struct Remote {
    spec: Spec,
    server: Arc<dyn ToolServer>,
    /// Its name on that server.
    name: String,
}

impl Remote {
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
        let name: String = written.chars().map(allowed).take(LONGEST_NAME).collect();
        let spec = Spec {
            declaration: Declaration::ours(&name, &tool.description, &tool.parameters),
            // Never a name of ours, or to allow our `write_file` would be to allow theirs.
            aliases: [written, tool.name.clone()]
                .into_iter()
                .filter(|alias| !is_built_in(alias))
                .collect(),
            uses: &[],
            access: if tool.read_only { Access::Reads } else { Access::Writes },
            common: false,
        };
        Self { spec, server, name: tool.name.clone() }
    }
}

impl Tool for Remote {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, _: &Toolbox) -> Option<String> {
        self.server
            .listing()
            .down
            .map(|why| format!("the MCP server `{}` is down: {why}", self.server.name()))
    }

    fn is_mcp(&self) -> bool {
        true
    }

    /// The server checks them against its own schema.
    fn check(&self, arguments: &Value) -> Result<(), String> {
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
