//! The MCP client, which offers the tools of a configured server.

mod connection;
mod content;
mod failure;
mod process;
mod settings;
mod supervisor;
#[cfg(all(test, unix))]
mod tests;

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::ports::{Listing, ToolServer};
use rmcp::{Peer, RoleClient, model::CallToolRequestParams};
use serde_json::{Map, Value};
use tokio::time::timeout;

pub(crate) use self::process::inherited_variables;
pub use self::settings::{McpSettings, Transport};
use self::supervisor::{RESTART_WAIT, Shared, State};

/// A handle to one MCP server, usable from any thread. Dropping it ends the connection, and the
/// server's process if it has one.
pub struct McpServer {
    pub settings: McpSettings,
    shared: Arc<Shared>,
}

impl McpServer {
    /// Connects in the background, on this thread's runtime, which has to outlive the server.
    pub fn start(settings: McpSettings) -> Arc<Self> {
        Arc::new(Self { shared: supervisor::start(settings.clone()), settings })
    }

    /// Returns once the connection and the process have ended.
    pub async fn shut_down(&self) {
        self.shared.stop.cancel();
        self.shared.stopped.cancelled().await;
    }

    async fn until(&self, ready: impl FnMut(&State) -> bool) {
        // The wait fails only if the sender is gone, and `self` holds the sender.
        let _ = self.shared.state.subscribe().wait_for(ready).await;
    }

    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let decided = self.until(|state| state.peer.is_some() || !state.expected_soon);
        let _ = timeout(RESTART_WAIT, decided).await;
        let state = self.shared.state.borrow();
        state.peer.clone().ok_or_else(|| {
            let why = state.listing.down.as_deref().unwrap_or("it is not answering");
            format!("the MCP server `{}` is down, so the call was not made: {why}", self.name())
        })
    }

    async fn call_once(&self, tool: &str, arguments: Map<String, Value>) -> Result<String, String> {
        let McpSettings { name, transport, timeout: limit } = &self.settings;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let peer = self.peer().await?;
        // When this future is dropped, rmcp tells the server to cancel.
        match timeout(*limit, peer.call_tool(request)).await {
            Ok(Ok(result)) => content::text_of(result),
            Ok(Err(error)) if failure::is_lost(&error) => {
                self.shared.hold_calls_and_check();
                Err(format!(
                    "the MCP server `{name}` was lost during the call: {}. The call was not \
                     repeated, and may or may not have taken effect",
                    failure::of_request(&error, transport)
                ))
            }
            Ok(Err(error)) => Err(format!(
                "the MCP server `{name}` failed the call: {}",
                failure::of_request(&error, transport)
            )),
            Err(_) => {
                self.shared.check.notify_one();
                Err(format!(
                    "the MCP server `{name}` did not answer within {limit:?} (`timeout`). The \
                     call was cancelled, and may or may not have taken effect"
                ))
            }
        }
    }
}

impl Drop for McpServer {
    fn drop(&mut self) {
        self.shared.stop.cancel();
    }
}

impl ToolServer for McpServer {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn listing(&self) -> Listing {
        self.shared.state.borrow().listing.clone()
    }

    fn until_started(&self) -> LocalBoxFuture<'_, ()> {
        self.until(|state| state.first_attempt_ended).boxed_local()
    }

    fn call<'a>(
        &'a self,
        tool: &'a str,
        arguments: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<String, String>> {
        self.call_once(tool, arguments).boxed_local()
    }
}
