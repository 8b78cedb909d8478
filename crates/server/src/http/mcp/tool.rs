//! The trait that every MCP tool implements, and the context of a call.

use std::sync::Arc;

use actix_web::web::Data;
use ghostswarm_protocol::Owner;
use rmcp::{
    RoleServer,
    model::{CallToolResult, ProgressNotificationParam},
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::{
    http::{caller::Caller, error::ApiError},
    state::State,
};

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
pub trait McpTool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const EFFECT: Effect;
    /// The name of the agent's memory tool that does the work, if there is one.
    const FORWARDS_TO: Option<&str> = None;

    async fn run(self, call: &CallContext) -> Outcome;
}

/// The context in which a tool call runs.
pub struct CallContext {
    pub caller: Arc<Caller>,
    pub state: Data<State>,
    pub owner: Owner,
    /// This token is cancelled when the client disconnects or cancels the call.
    pub stop: CancellationToken,
    pub context: RequestContext<RoleServer>,
}

impl CallContext {
    /// Sends a progress notification if the client asked for them. `count` must increase with each
    /// call.
    pub async fn report_progress(&self, count: u32, message: String) {
        if let Some(token) = self.context.meta.get_progress_token() {
            let progress =
                ProgressNotificationParam::new(token, count.into()).with_message(message);
            // Sending fails only if the client has disconnected, which `stop` already reports.
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }
}
