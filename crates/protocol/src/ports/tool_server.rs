//! A server that brings tools of its own.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};

pub trait ToolServer: Send + Sync {
    fn name(&self) -> &str;

    /// Its tools as last listed, sorted by name, and whether they can be called now. Cheap.
    fn listing(&self) -> Listing;

    /// Returns once the first attempt to connect has succeeded or failed.
    fn settled(&self) -> LocalBoxFuture<'_, ()>;

    /// The tool's text, or why the call failed. Dropping the future cancels the call.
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
    /// A JSON Schema.
    pub parameters: Value,
    /// The server says that the tool changes nothing.
    pub read_only: bool,
}
