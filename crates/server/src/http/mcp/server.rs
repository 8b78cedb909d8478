//! The MCP server, which lists the tools and dispatches each call.

use std::sync::{Arc, LazyLock};

use actix::ArbiterHandle;
use actix_web::web::Data;
use futures_util::future::LocalBoxFuture;
use ghostswarm_agents::tools::describe;
use ghostswarm_protocol::{Owner, excerpt};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
        ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{artifact::ReadArtifact, calls::Client, memory, work};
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

pub type Outcome = Result<CallToolResult, ApiError>;

/// What a client may assume of a tool when it decides whether to ask its user first.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Adds,
    Removes,
    /// The tool starts agents, which may use any of the server's tools.
    Acts,
}

/// An MCP tool, implemented on the type of its arguments. The client's model reads that type's doc
/// comments.
pub trait Offered: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const EFFECT: Effect;
    /// The name of the agent's memory tool that does the work, if there is one.
    const USES: Option<&str> = None;

    async fn run(self, call: &Call) -> Outcome;
}

/// The context in which a tool call runs.
pub struct Call {
    pub caller: Arc<Caller>,
    pub state: Data<State>,
    pub owner: Owner,
    /// This token is cancelled when the client disconnects or cancels the call.
    pub stop: CancellationToken,
    context: RequestContext<RoleServer>,
}

impl Call {
    /// Sends a progress notification if the client asked for them. `count` must increase with each
    /// call.
    pub async fn tell(&self, count: u32, news: String) {
        if let Some(token) = self.context.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, count.into()).with_message(news);
            // Sending fails only if the client has disconnected, which `stop` already reports.
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }
}

struct Entry {
    tool: Tool,
    uses: Option<&'static str>,
    run: for<'a> fn(&'a Call, &'a [u8]) -> LocalBoxFuture<'a, Outcome>,
}

impl Entry {
    fn of<T: Offered>() -> Self {
        let (description, schema) = describe::<T>();
        let hints = ToolAnnotations::new()
            .read_only(T::EFFECT == Effect::Reads)
            .destructive(matches!(T::EFFECT, Effect::Removes | Effect::Acts))
            .open_world(T::EFFECT == Effect::Acts);
        let schema = schema.as_object().cloned().unwrap_or_default();
        Self {
            tool: Tool::new(T::NAME, description, schema).with_annotations(hints),
            uses: T::USES,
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
    fn offered(&self) -> impl Iterator<Item = &'static Entry> {
        let toolbox = &self.state.runtime.toolbox;
        let works = move |name| {
            let tool = toolbox.find(name).filter(|_| self.caller.access.memory);
            tool.is_some_and(|tool| toolbox.unavailable(&*tool).is_none())
        };
        TOOLS.iter().filter(move |entry| entry.uses.is_none_or(works))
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
        let tools = self.offered().map(|entry| entry.tool.clone()).collect();
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(entry) = self.offered().find(|entry| entry.tool.name == request.name) else {
            let names: Vec<_> = self.offered().map(|entry| &*entry.tool.name).collect();
            let (name, names) = (excerpt(&request.name, 80), names.join(", "));
            let message = format!("there is no tool `{name}`; the tools are: {names}");
            return Err(ErrorData::invalid_params(message, None));
        };
        let stop = context.ct.child_token();
        let _listed = self.client.begin(context.id.clone(), stop.clone());
        let (caller, state) = (self.caller.clone(), self.state.clone());
        let call = Call { caller, state, owner: self.client.owner.clone(), stop, context };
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
