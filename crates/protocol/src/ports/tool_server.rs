//! The port to an external server that provides tools, such as an MCP server.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};

pub trait ToolServer: Send + Sync {
    fn name(&self) -> &str;

    /// Returns the tools as last listed, sorted by name, and whether they can be called now. It
    /// must be cheap.
    fn listing(&self) -> Listing;

    /// Returns once the first attempt to connect has succeeded or failed.
    fn until_started(&self) -> LocalBoxFuture<'_, ()>;

    /// Returns the tool's text, or why the call failed. Dropping the future cancels the call.
    fn call<'a>(
        &'a self,
        tool: &'a str,
        arguments: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<String, String>>;
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub tools: Arc<[RemoteTool]>,
    /// Why the server cannot be used now.
    pub down: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteTool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub parameters: Value,
    /// The server says that the tool changes nothing.
    pub read_only: bool,
}
