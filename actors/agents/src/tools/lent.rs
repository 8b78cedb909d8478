//! The tools of a run that is lent to a remote worker. The server says which there are, and which
//! wait for approval. Those that need only files and a sandbox run on the worker, and the rest on
//! the server.

use std::sync::Arc;

use futures_util::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use ghostswarm_protocol::{Declaration, Owner, RunError, ToolResult};
use ghostswarm_runs::sandbox::Workspaces;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Access, Context, Spec, Tool, ToolSettings, Toolbox, Typed, code::ExecuteCode, files,
    is_allowed, small::Think, taint::TAINTED_FIELD, toolbox::built_in,
};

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

#[derive(Serialize, Deserialize)]
pub(crate) struct ToolCard {
    declaration: Declaration,
    aliases: Vec<String>,
    reads: bool,
    needs_approval: bool,
    disabled: bool,
}

/// A remote worker's way to the server.
pub(crate) trait Lender: Send + Sync {
    fn call(&self, path: &str, tool: &str, arguments: Value) -> BoxFuture<'_, ToolResult>;

    /// Sends the files that have changed, so that they are there before the call's record is.
    fn keep_files(&self) -> BoxFuture<'_, Result<(), String>>;
}

struct Lent {
    spec: Spec,
    /// This process's own tool of that name.
    twin: Option<Arc<dyn Tool>>,
    lender: Arc<dyn Lender>,
}

impl Toolbox {
    /// Refuses a list that names a tool which a worker with a sandbox of its own could not use.
    pub(crate) async fn check_lent(&self, names: &[String], owner: &Owner) -> Result<(), RunError> {
        let is_theirs = |name: &String| {
            name == ExecuteCode::NAME && self.find(name).is_some_and(|it| !self.is_disabled(&*it))
        };
        let ours: Vec<_> = names.iter().filter(|name| !is_theirs(name)).cloned().collect();
        self.check(&ours, Some(owner)).await
    }

    /// The tools that a worker limited to `names` would have here.
    pub(crate) async fn cards(
        &self,
        owner: &Owner,
        names: &[String],
    ) -> Result<Vec<ToolCard>, RunError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        self.servers_settled().await;
        let (memory, mut own) = (self.has_memory(owner), Vec::new());
        if memory && names.iter().any(|name| self.find(name).is_none()) {
            own = self.own(owner).await?;
        }
        let card = |tool: Arc<dyn Tool>| ToolCard {
            declaration: tool.spec().declaration.clone(),
            aliases: tool.spec().aliases.clone(),
            reads: tool.spec().access == Access::Reads,
            needs_approval: self.needs_approval(&*tool),
            disabled: self.is_disabled(&*tool),
        };
        let allowed = self.all().chain(own).filter(|tool| is_allowed(&**tool, Some(names), memory));
        Ok(allowed.map(card).collect())
    }

    /// A toolbox for one lent run, with this one's sandbox.
    pub(crate) fn borrowing(
        &self,
        cards: Vec<ToolCard>,
        workspaces: Workspaces,
        lender: &Arc<dyn Lender>,
    ) -> Self {
        let named = |applies: fn(&ToolCard) -> bool| {
            let cards = cards.iter().filter(|card| applies(card));
            cards.map(|card| card.declaration.name.to_string()).collect()
        };
        let settings = ToolSettings {
            approve: named(|card| card.needs_approval),
            disabled: named(|card| card.disabled),
            keys_without_memory: Default::default(),
            ..ToolSettings::clone(&self.settings())
        };
        let tool = |ToolCard { declaration, aliases, reads, .. }| {
            let twin = built_in().iter().find(|tool| tool.spec().name() == &*declaration.name);
            let access = if reads { Access::Reads } else { Access::Writes };
            let spec = Spec { declaration, aliases, uses: &[], access, common: false };
            Arc::new(Lent { spec, twin: twin.cloned(), lender: lender.clone() }) as _
        };
        self.with_only(cards.into_iter().map(tool).collect(), workspaces, settings)
    }
}

impl Lent {
    fn portable(&self) -> Option<&Arc<dyn Tool>> {
        self.twin.as_ref().filter(|_| PORTABLE.contains(&self.spec.name()))
    }

    async fn run(&self, context: &Context<'_>, arguments: Value) -> Result<ToolResult, String> {
        let Some(tool) = self.portable() else {
            self.lender.keep_files().await?;
            let mut result = self.lender.call(context.path, self.spec.name(), arguments).await;
            if result.fields.remove(TAINTED_FIELD).is_some() {
                context.run.taint();
            }
            return Ok(result);
        };
        let result = tool.call(context, arguments).await;
        if self.spec.access == Access::Writes {
            self.lender.keep_files().await?;
        }
        Ok(result)
    }
}

impl Tool for Lent {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn unavailable(&self, toolbox: &Toolbox) -> Option<String> {
        self.portable()?.unavailable(toolbox)
    }

    fn is_elsewhere(&self) -> bool {
        self.portable().is_none()
    }

    /// The server checks those of a tool that only it knows.
    fn check(&self, arguments: &Value) -> Result<(), String> {
        match &self.twin {
            Some(twin) => twin.check(arguments),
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
