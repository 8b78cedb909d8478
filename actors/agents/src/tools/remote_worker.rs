//! The tools of a run that a remote worker executes. The server says which tools there are, and
//! which need approval. Tools that need only files and a sandbox run on the worker, and the rest on
//! the server.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::ToolResult;
use serde_json::Value;

use super::{
    Access, Context, LastingChange, OpensUrls, Safety, Spec, TextSource, Tool, Typed, UserData,
    built_in::built_in, code::ExecuteCode, taint::TAINTED_FIELD,
};
use crate::services::{ServerLink, ServerTools, Services, ToolDescriptor};

/// The worker applies no rule to a tool that it does not know, such as an MCP or script tool. The
/// server executes such a tool under that tool's own rules.
const ENFORCED_BY_SERVER: Safety = Safety {
    text: TextSource::Internal,
    opens: OpensUrls::Never,
    user_data: UserData::None,
    lasting_change: LastingChange::Never,
};

/// Whether a worker with these tools needs a sandbox of its own.
pub(crate) fn runs_code(tools: &[String]) -> bool {
    tools.iter().any(|name| name == ExecuteCode::NAME)
}

pub(super) struct RemoteWorkerTool {
    spec: Spec,
    /// This process's built-in tool of the same name, if there is one.
    local: Option<Arc<dyn Tool>>,
    link: Arc<dyn ServerLink>,
}

impl RemoteWorkerTool {
    /// The tools that the server listed for a remote worker's run.
    pub fn all_of(ServerTools { descriptors, link }: &ServerTools) -> Vec<Arc<dyn Tool>> {
        let tool = |ToolDescriptor { declaration, aliases, reads, .. }| {
            let local = built_in().iter().find(|tool| tool.spec().name() == &*declaration.name);
            let access = if reads { Access::Repeatable } else { Access::AtMostOnce };
            let spec = Spec {
                declaration,
                aliases,
                uses: &[],
                access,
                offered_by_default: false,
                safety: local.map_or(ENFORCED_BY_SERVER, |tool| tool.spec().safety),
                runs_on_remote_worker: local.is_some_and(|tool| tool.spec().runs_on_remote_worker),
            };
            Arc::new(Self { spec, local: local.cloned(), link: link.clone() }) as _
        };
        descriptors.iter().cloned().map(tool).collect()
    }

    /// Returns the built-in tool, if the worker executes it itself.
    fn on_worker(&self) -> Option<&Arc<dyn Tool>> {
        self.local.as_ref().filter(|_| self.spec.runs_on_remote_worker)
    }

    async fn run(&self, context: &Context<'_>, arguments: Value) -> Result<ToolResult, String> {
        let Some(tool) = self.on_worker() else {
            self.link.upload_files().await?;
            let mut result = self.link.call(context.path, self.spec.name(), arguments).await;
            if result.fields.remove(TAINTED_FIELD).is_some() {
                context.run.taint();
            }
            return Ok(result);
        };
        let result = tool.call(context, arguments).await;
        if self.spec.access == Access::AtMostOnce {
            self.link.upload_files().await?;
        }
        Ok(result)
    }
}

impl Tool for RemoteWorkerTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, services: &Services) -> Option<String> {
        self.on_worker()?.unavailable(services)
    }

    fn runs_on_server(&self) -> bool {
        self.on_worker().is_none()
    }

    /// Only the server can validate the arguments of a tool that this process does not know.
    fn validate_arguments(&self, arguments: &Value) -> Result<(), String> {
        match &self.local {
            Some(local) => local.validate_arguments(arguments),
            None => arguments.as_object().map(drop).ok_or_else(|| "expected an object".into()),
        }
    }

    fn call<'a>(
        &'a self,
        context: &'a Context<'a>,
        arguments: Value,
    ) -> LocalBoxFuture<'a, ToolResult> {
        self.run(context, arguments)
            .map(|result| result.unwrap_or_else(ToolResult::failure))
            .boxed_local()
    }
}
