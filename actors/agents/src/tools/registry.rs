//! `ToolRegistry`: which tools there are, whether each may be used now, and how one is called.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Owner, RunError, ToolResult, abridged, excerpt, observe, observe::Callee,
};
use ghostswarm_runs::run::Run;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    built_in::built_in,
    code::ExecuteCode,
    mcp::McpTool,
    remote_worker::RemoteWorkerTool,
    safety::UserData,
    scripts, taint,
    tool::{Access, Context, MAX_OUTPUT_BYTES, Tool, ToolLookup, Typed, is_allowed, is_named},
};
use crate::services::{Services, ToolDescriptor};

#[derive(Debug, Serialize, ToSchema)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
    pub read_only: bool,
    pub needs_approval: bool,
    pub available: bool,
    /// Why it is not available.
    pub reason: Option<String>,
}

/// The built-in tools, those of MCP servers, and each owner's script tools. The registry keeps no
/// list of its own, so it always follows the current settings.
#[derive(Clone, Copy)]
pub struct ToolRegistry<'a> {
    services: &'a Services,
}

impl Services {
    pub fn tools(&self) -> ToolRegistry<'_> {
        ToolRegistry { services: self }
    }
}

impl ToolRegistry<'_> {
    /// The tools that a model is offered from the start, and that can work now.
    pub(crate) async fn offered_by_default(self) -> impl Iterator<Item = &'static Arc<dyn Tool>> {
        self.services.until_sandbox_ready().await;
        let is_offered = move |tool: &dyn Tool| {
            tool.spec().offered_by_default && self.unavailable(tool).is_none()
        };
        built_in().iter().filter(move |tool| is_offered(&***tool))
    }

    /// The server's tools. The built-in ones come first, so that no MCP tool can take their names.
    pub(crate) fn all(self) -> impl Iterator<Item = Arc<dyn Tool>> {
        let (built_in, coordinator_tools) = match self.services.server_tools() {
            Some(tools) => (&[][..], RemoteWorkerTool::all_of(tools)),
            None => (built_in(), Vec::new()),
        };
        // Most lookups end at a built-in tool, so the MCP tools are made only when they are reached.
        let servers = self.services.tool_settings().servers.clone();
        let mcp = std::iter::once_with(move || McpTool::all_of(&servers)).flatten();
        built_in.iter().cloned().chain(coordinator_tools).chain(mcp)
    }

    /// Finds one of the server's tools by its name or an alias.
    pub fn find(self, name: &str) -> Option<Arc<dyn Tool>> {
        self.all().find(|tool| tool.spec().answers_to(name))
    }

    /// The owner's script tools. This reads the store, so call it only for a run that has memory,
    /// and only for a name that [`Self::find`] does not know.
    pub(crate) async fn scripts_of(self, owner: &Owner) -> Result<Vec<Arc<dyn Tool>>, RunError> {
        scripts::load(self.services, &self, owner).await
    }

    /// Finds one of the server's tools, or else one of the owner's script tools.
    pub async fn find_for(
        self,
        owner: &Owner,
        name: &str,
    ) -> Result<Option<Arc<dyn Tool>>, RunError> {
        if let Some(tool) = self.find(name) {
            return Ok(Some(tool));
        }
        Ok(self.scripts_of(owner).await?.into_iter().find(|tool| tool.spec().answers_to(name)))
    }

    /// Returns the reason why a tool cannot work now, or `None` if it can.
    pub fn unavailable(self, tool: &dyn Tool) -> Option<String> {
        if is_covered_by(tool, &self.services.withheld_tools) {
            Some("the client has tools of its own, and has not asked for this one".into())
        } else if self.is_disabled(tool) {
            Some("it, or a tool that it uses, is in `tools.disabled`".into())
        } else {
            tool.unavailable(self.services)
        }
    }

    pub(crate) fn is_disabled(self, tool: &dyn Tool) -> bool {
        is_covered_by(tool, &self.services.tool_settings().disabled)
            || is_covered_by(tool, &self.services.withheld_tools)
    }

    pub(crate) fn needs_approval(self, tool: &dyn Tool) -> bool {
        is_covered_by(tool, &self.services.tool_settings().approve)
    }

    /// Whether the run belongs to an anonymous chat and the named tool needs a user. Such a tool
    /// would reach what the key's owner has stored.
    pub(crate) fn is_denied_to_anonymous(self, run: &Run, name: &str) -> bool {
        self.services.is_anonymous(run)
            && match self.find(name) {
                Some(tool) => tool.spec().safety.user_data != UserData::None,
                // Any other name is a pattern, or else one of the owner's script tools.
                None => !name.ends_with('*'),
            }
    }

    /// Describes the server's tools, and then the owner's script tools.
    pub async fn list(self, owner: Option<&Owner>) -> Result<Vec<ToolInfo>, RunError> {
        self.services.until_ready().await;
        let scripts = match owner {
            Some(owner) => self.scripts_of(owner).await?,
            None => Vec::new(),
        };
        let info = |tool: Arc<dyn Tool>| {
            let (mut function, reason) =
                (tool.spec().declaration.function(), self.unavailable(&*tool));
            ToolInfo {
                name: tool.spec().name().into(),
                description: function["description"].as_str().unwrap_or_default().into(),
                parameters: function["parameters"].take(),
                read_only: tool.spec().access == Access::Repeatable,
                needs_approval: self.needs_approval(&*tool),
                available: reason.is_none(),
                reason,
            }
        };
        Ok(self.all().chain(scripts).map(info).collect())
    }

    /// Describes, for a remote worker, the tools that a worker limited to `names` would have here.
    pub(crate) async fn describe_for_remote_worker(
        self,
        owner: &Owner,
        names: &[String],
    ) -> Result<Vec<ToolDescriptor>, RunError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        self.services.until_mcp_ready().await;
        let (memory, mut scripts) = (self.services.has_memory(owner), Vec::new());
        if memory && names.iter().any(|name| self.find(name).is_none()) {
            scripts = self.scripts_of(owner).await?;
        }
        let descriptor = |tool: Arc<dyn Tool>| ToolDescriptor {
            declaration: tool.spec().declaration.clone(),
            aliases: tool.spec().aliases.clone(),
            reads: tool.spec().access == Access::Repeatable,
            needs_approval: self.needs_approval(&*tool),
            disabled: self.is_disabled(&*tool),
        };
        let allowed =
            self.all().chain(scripts).filter(|tool| is_allowed(&**tool, Some(names), memory));
        Ok(allowed.map(descriptor).collect())
    }

    /// Refuses a list that names a tool which cannot work now. With an `owner`, the list may also
    /// name that owner's script tools.
    pub(crate) async fn require_available(
        self,
        names: &[String],
        owner: Option<&Owner>,
    ) -> Result<(), RunError> {
        if !names.is_empty() {
            self.services.until_ready().await;
        }
        for name in names {
            let tool = match owner {
                Some(owner) => self.find_for(owner, name).await?,
                None => self.find(name),
            };
            let why =
                tool.map_or_else(|| Some(self.why_unknown()), |tool| self.unavailable(&*tool));
            if let Some(why) = why {
                let message = format!("the tool `{}` cannot be used: {why}", excerpt(name, 80));
                return Err(RunError::invalid("tools", message));
            }
        }
        Ok(())
    }

    /// Like [`Self::require_available`], for remote workers. They run code in a sandbox of their
    /// own, so the server needs none.
    pub(crate) async fn require_available_remotely(
        self,
        names: &[String],
        owner: &Owner,
    ) -> Result<(), RunError> {
        let runs_on_worker = |name: &String| {
            name == ExecuteCode::NAME && self.find(name).is_some_and(|it| !self.is_disabled(&*it))
        };
        let on_server: Vec<_> =
            names.iter().filter(|name| !runs_on_worker(name)).cloned().collect();
        self.require_available(&on_server, Some(owner)).await
    }

    fn why_unknown(self) -> String {
        let settings = self.services.tool_settings();
        let down = settings.servers.iter().filter_map(|server| {
            Some(format!(
                ". The MCP server `{}` is down: {}",
                server.name(),
                server.listing().down?
            ))
        });
        format!("there is none of that name; GET /api/tools lists them{}", down.collect::<String>())
    }

    /// Calls a tool under the taint rules, and shortens an output that is too long.
    pub(crate) async fn call(
        self,
        tool: &dyn Tool,
        context: &Context<'_>,
        arguments: Value,
    ) -> ToolResult {
        if tool.runs_on_server() {
            return tool.call(context, arguments).await;
        }
        let name = tool.spec().name();
        if self.is_denied_to_anonymous(context.run, name) {
            return ToolResult::failure("this tool needs a user, and this chat names none");
        }
        let callee = Callee::Tool(self.find(name).map(|_| name.to_owned()));
        let observed = observe::Call::begin(context.run.id(), context.run.trace(), callee);
        let mut result = taint::guarded_call(tool, context, arguments).await;
        observed.end((!result.ok).then_some("failed"));
        context.run.note_files(context.workspace.holder(), &result.changed);
        if tool.spec().uses_memory() {
            self.services.memory.link_tool_result(context.run, &result);
        }
        if result.output.len() > MAX_OUTPUT_BYTES {
            result.output = abridged(&result.output, MAX_OUTPUT_BYTES);
            result = result.with("truncated", true);
        }
        result
    }
}

impl ToolLookup for ToolRegistry<'_> {
    fn all(&self) -> Vec<Arc<dyn Tool>> {
        ToolRegistry::all(*self).collect()
    }

    fn find(&self, name: &str) -> Option<Arc<dyn Tool>> {
        ToolRegistry::find(*self, name)
    }

    fn unavailable(&self, tool: &dyn Tool) -> Option<String> {
        ToolRegistry::unavailable(*self, tool)
    }

    fn is_disabled(&self, tool: &dyn Tool) -> bool {
        ToolRegistry::is_disabled(*self, tool)
    }

    fn needs_approval(&self, tool: &dyn Tool) -> bool {
        ToolRegistry::needs_approval(*self, tool)
    }

    fn is_denied_to_anonymous(&self, run: &Run, name: &str) -> bool {
        ToolRegistry::is_denied_to_anonymous(*self, run, name)
    }

    fn scripts_of<'a>(
        &'a self,
        owner: &'a Owner,
    ) -> LocalBoxFuture<'a, Result<Vec<Arc<dyn Tool>>, RunError>> {
        ToolRegistry::scripts_of(*self, owner).boxed_local()
    }

    fn require_available<'a>(
        &'a self,
        names: &'a [String],
        owner: Option<&'a Owner>,
    ) -> LocalBoxFuture<'a, Result<(), RunError>> {
        ToolRegistry::require_available(*self, names, owner).boxed_local()
    }
}

/// Whether `rule` names the tool, or one of the tools whose work it does.
fn is_covered_by(tool: &dyn Tool, rule: &[String]) -> bool {
    let mut used =
        built_in().iter().filter(|other| tool.spec().uses.contains(&other.spec().name()));
    !rule.is_empty() && (is_named(tool, rule) || used.any(|other| is_named(&**other, rule)))
}
