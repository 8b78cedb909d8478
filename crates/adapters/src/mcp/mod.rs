//! Tools from MCP servers.

mod connection;
mod content;
mod failure;
mod process;
mod supervisor;
#[cfg(all(test, unix))]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_net::Secret;
use ghostswarm_protocol::ports::{Listing, ToolServer};
use reqwest::Url;
use rmcp::{Peer, RoleClient, model::CallToolRequestParams};
use serde_json::{Map, Value};
use tokio::time::timeout;

pub use self::process::inherited_variables;
use self::supervisor::{RESTART_WAIT, Shared, State};

#[derive(Clone, Debug, PartialEq)]
pub struct McpSettings {
    pub name: String,
    pub transport: Transport,
    /// For one call, from when it is sent.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: Url, key: Option<Secret> },
}

/// A handle for any thread. Dropping it ends the connection, and the server's process if it has one.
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
        // This fails only without a sender, and `self` holds one.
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

    fn settled(&self) -> LocalBoxFuture<'_, ()> {
        self.until(|state| state.settled).boxed_local()
    }

    fn call<'a>(
        &'a self,
        tool: &'a str,
        arguments: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<String, String>> {
        self.call_once(tool, arguments).boxed_local()
    }
}
