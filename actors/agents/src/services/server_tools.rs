//! What a remote worker knows of its server's tools, and how it calls them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ghostswarm_protocol::{ToolDeclaration, ToolResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One tool, as the server describes it to a remote worker.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ToolDescriptor {
    pub declaration: ToolDeclaration,
    pub aliases: Vec<String>,
    pub reads: bool,
    pub needs_approval: bool,
    pub disabled: bool,
}

/// A remote worker's connection to the server, for one run.
pub(crate) trait ServerLink: Send + Sync {
    fn call(&self, path: &str, tool: &str, arguments: Value) -> BoxFuture<'_, ToolResult>;

    /// Sends the changed files, so that the server has them before it records the call.
    fn upload_files(&self) -> BoxFuture<'_, Result<(), String>>;
}

/// The tools of a run that a remote worker executes. They replace the worker's own built-in tools.
pub(crate) struct ServerTools {
    pub descriptors: Vec<ToolDescriptor>,
    pub link: Arc<dyn ServerLink>,
}
