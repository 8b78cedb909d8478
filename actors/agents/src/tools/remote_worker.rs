//! The tools of a run that a remote worker executes. The server says which tools there are, and
//! which need approval. Tools that need only files and a sandbox run on the worker, and the rest on
//! the server.

use std::sync::Arc;

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::ToolResult;
use serde_json::Value;

use super::{
    Access, Context, Spec, Tool, Typed, built_in::built_in, code::ExecuteCode, files,
    taint::TAINTED_FIELD, think::Think,
};
use crate::services::{ServerLink, ServerTools, Services, ToolDescriptor};

const PORTABLE: [&str; 6] = [
    files::ReadFile::NAME,
    files::WriteFile::NAME,
    files::EditFile::NAME,
    files::ListFiles::NAME,
    ExecuteCode::NAME,
    Think::NAME,
];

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
            let access = if reads { Access::Reads } else { Access::Writes };
            let spec = Spec { declaration, aliases, uses: &[], access, common: false };
            Arc::new(Self { spec, local: local.cloned(), link: link.clone() }) as _
        };
        descriptors.iter().cloned().map(tool).collect()
    }

    fn portable(&self) -> Option<&Arc<dyn Tool>> {
        self.local.as_ref().filter(|_| PORTABLE.contains(&self.spec.name()))
    }

    async fn run(&self, context: &Context<'_>, arguments: Value) -> Result<ToolResult, String> {
        let Some(tool) = self.portable() else {
            self.link.upload_files().await?;
            let mut result = self.link.call(context.path, self.spec.name(), arguments).await;
            if result.fields.remove(TAINTED_FIELD).is_some() {
                context.run.taint();
            }
            return Ok(result);
        };
        let result = tool.call(context, arguments).await;
        if self.spec.access == Access::Writes {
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
        self.portable()?.unavailable(services)
    }

    fn runs_on_server(&self) -> bool {
        self.portable().is_none()
    }

    /// Only the server can validate the arguments of a tool that this process does not know.
    fn check(&self, arguments: &Value) -> Result<(), String> {
        match &self.local {
            Some(local) => local.check(arguments),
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
