//! The MCP server, which lists the tools and dispatches each call.

use std::sync::{Arc, LazyLock};

use actix::ArbiterHandle;
use actix_web::web::Data;
use futures_util::future::LocalBoxFuture;
use ghostswarm_agents::tools::describe;
use ghostswarm_protocol::excerpt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    artifact::ReadArtifact,
    calls::Client,
    memory,
    tool::{CallContext, Effect, McpTool, Outcome},
    work,
};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

const INSTRUCTIONS: &str = include_str!("instructions.md");

static TOOLS: LazyLock<[Entry; 9]> = LazyLock::new(|| {
    [
        Entry::of::<work::AskSwarm>(),
        Entry::of::<work::StartGoal>(),
        Entry::of::<work::GetRun>(),
        Entry::of::<work::CancelRun>(),
        Entry::of::<ReadArtifact>(),
        Entry::of::<memory::SearchMemory>(),
        Entry::of::<memory::Remember>(),
        Entry::of::<memory::StateFact>(),
        Entry::of::<memory::Forget>(),
    ]
});

struct Entry {
    tool: Tool,
    forwards_to: Option<&'static str>,
    run: for<'a> fn(&'a CallContext, &'a [u8]) -> LocalBoxFuture<'a, Outcome>,
}

impl Entry {
    fn of<T: McpTool>() -> Self {
        let (description, schema) = describe::<T>();
        let hints = ToolAnnotations::new()
            .read_only(T::EFFECT == Effect::Reads)
            .destructive(matches!(T::EFFECT, Effect::Removes | Effect::Acts))
            .open_world(T::EFFECT == Effect::Acts);
        let schema = schema.as_object().cloned().unwrap_or_default();
        Self {
            tool: Tool::new(T::NAME, description, schema).with_annotations(hints),
            forwards_to: T::FORWARDS_TO,
            run: |call, arguments| {
                Box::pin(async move { body::parse::<T>(arguments)?.run(call).await })
            },
        }
    }
}

/// The MCP server for one HTTP request.
#[derive(Clone)]
pub struct Server {
    pub caller: Arc<Caller>,
    pub state: Data<State>,
    pub client: Client,
    /// The arbiter of the HTTP connection. Tools run on it because `rmcp` runs handlers in tasks
    /// that cannot start actors.
    pub arbiter: ArbiterHandle,
}

impl Server {
    fn available_tools(&self) -> impl Iterator<Item = &'static Entry> {
        let registry = self.state.runtime.services.tools();
        let is_available = move |name| {
            let tool = registry.find(name).filter(|_| self.caller.access.memory);
            tool.is_some_and(|tool| registry.unavailable(&*tool).is_none())
        };
        TOOLS.iter().filter(move |entry| entry.forwards_to.is_none_or(is_available))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ghostswarm", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS.trim())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.available_tools().map(|entry| entry.tool.clone()).collect();
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(entry) = self.available_tools().find(|entry| entry.tool.name == request.name)
        else {
            let names: Vec<_> = self.available_tools().map(|entry| &*entry.tool.name).collect();
            let (name, names) = (excerpt(&request.name, 80), names.join(", "));
            let message = format!("there is no tool `{name}`; the tools are: {names}");
            return Err(ErrorData::invalid_params(message, None));
        };
        let stop = context.ct.child_token();
        let _registration = self.client.register(context.id.clone(), stop.clone());
        let (caller, state) = (self.caller.clone(), self.state.clone());
        let call = CallContext { caller, state, owner: self.client.owner.clone(), stop, context };
        let arguments = Value::Object(request.arguments.unwrap_or_default()).to_string();
        let (reply, outcome) = oneshot::channel();
        self.arbiter.spawn_fn(move || {
            actix::spawn(async move {
                let _ = reply.send((entry.run)(&call, arguments.as_bytes()).await);
            });
        });
        let outcome =
            outcome.await.map_err(|_| ErrorData::internal_error("the call was lost", None))?;
        // Return errors as tool results, so that the client's model sees them and can correct its
        // call.
        let refusal = |error: ApiError| {
            CallToolResult::error(vec![ContentBlock::text(format!("{}: {error}", error.code()))])
        };
        Ok(outcome.unwrap_or_else(refusal).into())
    }
}
