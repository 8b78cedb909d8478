//! Every tool that the server has, and what they work with.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock, Mutex, OnceLock},
    time::Duration,
};

use futures_util::future::{join, join_all};
use ghostswarm_memory::Memory;
use ghostswarm_protocol::{
    Owner, RunError, RunId, ToolResult, abridged, lock, observe, observe::Callee,
};
use ghostswarm_runs::{
    llm::Models,
    sandbox::{Sandbox, Workspaces},
};
use serde::Serialize;
use serde_json::Value;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::{
    Access, Bedtime, Context, Forgetter, Tool, ToolSettings, code, delegate, delegate_agent, files,
    find, images, memory, own, projects, remote::Remote, research, schedules, skills, sleep, small,
    steering, taint, tool::Declared, web,
};
use crate::{projects::Projects, schedules::Schedules};

/// The most bytes of any tool's output. It leaves room for the notes on a full sandbox output.
pub(super) const LONGEST_OUTPUT: usize = 36_000;
/// How long a request waits to learn whether the engine and the MCP servers are there.
const SETTLE_WITHIN: Duration = Duration::from_secs(10);

/// In the order in which they are offered.
pub(super) fn built_in() -> &'static [Arc<dyn Tool>] {
    static TOOLS: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
        vec![
            Arc::new(Declared::<files::ReadFile>::new()),
            Arc::new(Declared::<files::WriteFile>::new()),
            Arc::new(Declared::<files::EditFile>::new()),
            Arc::new(Declared::<files::ListFiles>::new()),
            Arc::new(Declared::<code::ExecuteCode>::new()),
            Arc::new(Declared::<web::WebSearch>::new()),
            Arc::new(Declared::<web::FetchPage>::new()),
            Arc::new(Declared::<images::AnalyzeImage>::new()),
            Arc::new(Declared::<images::GenerateImage>::new()),
            Arc::new(Declared::<research::DeepResearch>::new()),
            Arc::new(Declared::<research::FactCheck>::new()),
            Arc::new(Declared::<delegate::DelegateToSwarm>::new()),
            Arc::new(Declared::<delegate_agent::DelegateToAgent>::new()),
            Arc::new(Declared::<memory::Recall>::new()),
            Arc::new(Declared::<memory::Remember>::new()),
            Arc::new(Declared::<memory::Forget>::new()),
            Arc::new(Declared::<memory::UpdateProfile>::new()),
            Arc::new(Declared::<memory::Scratchpad>::new()),
            Arc::new(Declared::<memory::KnowledgeBase>::new()),
            Arc::new(Declared::<skills::LearnSkill>::new()),
            Arc::new(Declared::<skills::ListSkills>::new()),
            Arc::new(Declared::<skills::RunSkill>::new()),
            Arc::new(Declared::<own::CreateSkill>::new()),
            Arc::new(Declared::<sleep::Dream>::new()),
            Arc::new(Declared::<sleep::SelfPlay>::new()),
            Arc::new(Declared::<projects::ManageProjects>::new()),
            Arc::new(Declared::<projects::ManageTasks>::new()),
            Arc::new(Declared::<schedules::ManageSchedules>::new()),
            Arc::new(Declared::<steering::Complete>::new()),
            Arc::new(Declared::<steering::Replan>::new()),
            Arc::new(Declared::<steering::AbortAttempt>::new()),
            Arc::new(Declared::<small::Think>::new()),
            Arc::new(Declared::<small::SystemInfo>::new()),
            Arc::new(Declared::<find::FindTools>::new()),
        ]
    });
    &TOOLS
}

pub fn is_built_in(name: &str) -> bool {
    built_in().iter().any(|tool| tool.spec().answers_to(name))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
    pub read_only: bool,
    pub needs_approval: bool,
    pub available: bool,
    /// Why it is not available.
    pub reason: Option<String>,
}

#[derive(Clone)]
pub struct Toolbox(Arc<Shared>);

pub struct Shared {
    pub sandbox: Sandbox,
    pub workspaces: Workspaces,
    pub memory: Memory,
    pub projects: Projects,
    pub schedules: Schedules,
    pub(crate) models: Models,
    pub(crate) bedtime: OnceLock<Box<dyn Bedtime>>,
    /// The anonymous chats that are under way.
    pub(super) anonymous: Mutex<HashSet<RunId>>,
    pub(crate) forgetter: OnceLock<Box<dyn Forgetter>>,
    pub(crate) unstored_turns: taint::UnstoredTurns,
    settings: Mutex<Arc<ToolSettings>>,
    /// In place of all others, on a remote worker.
    lent: Option<Vec<Arc<dyn Tool>>>,
}

impl std::ops::Deref for Toolbox {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Toolbox {
    pub(crate) fn new(
        sandbox: Sandbox,
        workspaces: Workspaces,
        memory: Memory,
        projects: Projects,
        schedules: Schedules,
        models: Models,
        settings: ToolSettings,
    ) -> Self {
        Self(Arc::new(Shared {
            sandbox,
            workspaces,
            memory,
            projects,
            schedules,
            models,
            bedtime: OnceLock::new(),
            forgetter: OnceLock::new(),
            anonymous: Mutex::default(),
            unstored_turns: Default::default(),
            settings: Mutex::new(settings.into()),
            lent: None,
        }))
    }

    pub(super) fn with_only(
        &self,
        tools: Vec<Arc<dyn Tool>>,
        workspaces: Workspaces,
        settings: ToolSettings,
    ) -> Self {
        Self(Arc::new(Shared {
            sandbox: self.sandbox.clone(),
            workspaces,
            memory: self.memory.clone(),
            projects: self.projects.clone(),
            schedules: self.schedules.clone(),
            models: self.models.clone(),
            bedtime: OnceLock::new(),
            forgetter: OnceLock::new(),
            anonymous: Mutex::default(),
            unstored_turns: Default::default(),
            settings: Mutex::new(settings.into()),
            lent: Some(tools),
        }))
    }

    /// Whether this owner's workers may use the tools of memory.
    pub(crate) fn has_memory(&self, owner: &Owner) -> bool {
        !self.settings().keys_without_memory.contains(&*owner.key)
    }

    pub(crate) fn configure(&self, settings: ToolSettings) {
        *lock(&self.settings) = settings.into();
    }

    pub(crate) fn settings(&self) -> Arc<ToolSettings> {
        lock(&self.settings).clone()
    }

    /// Waits, just after a start, until it is known which tools can work.
    pub async fn settled(&self) {
        let _ = timeout(SETTLE_WITHIN, join(self.sandbox.settled(), self.servers_settled())).await;
    }

    /// Waits for as long as the MCP servers may take to start.
    pub(crate) async fn servers_settled(&self) {
        join_all(self.settings().servers.iter().map(|server| server.settled())).await;
    }

    /// The tools that are offered from the start, and can work now.
    pub(crate) async fn common(&self) -> impl Iterator<Item = &'static Arc<dyn Tool>> {
        if self.sandbox.is_connecting() {
            let _ = timeout(SETTLE_WITHIN, Box::pin(self.sandbox.settled())).await;
        }
        built_in().iter().filter(|tool| tool.spec().common && self.unavailable(&***tool).is_none())
    }

    /// Ours first, so that theirs cannot take one of our names.
    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<dyn Tool>> {
        let theirs = self.settings().servers.clone().into_iter().flat_map(Remote::all_of);
        self.lent.as_deref().unwrap_or(built_in()).iter().cloned().chain(theirs)
    }

    pub fn find(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.all().find(|tool| tool.spec().answers_to(name))
    }

    /// Why a tool cannot work now.
    pub fn unavailable(&self, tool: &dyn Tool) -> Option<String> {
        if self.is_disabled(tool) {
            Some("it, or a tool that it uses, is in `tools.disabled`".into())
        } else {
            tool.unavailable(self)
        }
    }

    pub(crate) fn is_disabled(&self, tool: &dyn Tool) -> bool {
        falls_under(tool, &self.settings().disabled)
    }

    pub(crate) fn needs_approval(&self, tool: &dyn Tool) -> bool {
        falls_under(tool, &self.settings().approve)
    }

    /// The server's tools, and then the owner's.
    pub async fn list(&self, owner: Option<&Owner>) -> Result<Vec<ToolInfo>, RunError> {
        self.settled().await;
        let own = match owner {
            Some(owner) => self.own(owner).await?,
            None => Vec::new(),
        };
        let info = |tool: Arc<dyn Tool>| {
            let (mut function, reason) =
                (tool.spec().declaration.function(), self.unavailable(&*tool));
            ToolInfo {
                name: tool.spec().name().into(),
                description: function["description"].as_str().unwrap_or_default().into(),
                parameters: function["parameters"].take(),
                read_only: tool.spec().access == Access::Reads,
                needs_approval: self.needs_approval(&*tool),
                available: reason.is_none(),
                reason,
            }
        };
        Ok(self.all().chain(own).map(info).collect())
    }

    /// Refuses a list that names a tool which cannot work now. It may name `owner`'s own.
    pub(crate) async fn check(
        &self,
        names: &[String],
        owner: Option<&Owner>,
    ) -> Result<(), RunError> {
        if !names.is_empty() {
            self.settled().await;
        }
        for name in names {
            let tool = match owner {
                Some(owner) => self.find_for(owner, name).await?,
                None => self.find(name),
            };
            let why =
                tool.map_or_else(|| Some(self.why_unknown()), |tool| self.unavailable(&*tool));
            if let Some(why) = why {
                return Err(RunError::invalid(
                    "tools",
                    format!(
                        "the tool `{}` cannot be used: {why}",
                        ghostswarm_protocol::excerpt(name, 80)
                    ),
                ));
            }
        }
        Ok(())
    }

    fn why_unknown(&self) -> String {
        let settings = self.settings();
        let down = settings.servers.iter().filter_map(|server| {
            Some(format!(
                ". The MCP server `{}` is down: {}",
                server.name(),
                server.listing().down?
            ))
        });
        format!("there is none of that name; GET /api/tools lists them{}", down.collect::<String>())
    }

    /// Calls a tool, and bounds what it gives back.
    pub(crate) async fn call(
        &self,
        tool: &dyn Tool,
        context: &Context<'_>,
        arguments: Value,
    ) -> ToolResult {
        if tool.is_elsewhere() {
            return tool.call(context, arguments).await;
        }
        let name = tool.spec().name();
        if self.withholds(context.run, name) {
            return ToolResult::failure("this tool needs a user, and this chat names none");
        }
        let callee = Callee::Tool(self.find(name).map(|_| name.to_owned()));
        let seen = observe::Call::begin(context.run.id(), context.run.trace(), callee);
        let mut result = taint::guarded_call(tool, context, arguments).await;
        seen.end((!result.ok).then_some("failed"));
        if ghostswarm_memory::is_tool(name) {
            self.memory.link_tool_result(context.run, &result);
        }
        if result.output.len() > LONGEST_OUTPUT {
            result.output = abridged(&result.output, LONGEST_OUTPUT);
            result = result.with("truncated", true);
        }
        result
    }
}

fn falls_under(tool: &dyn Tool, rule: &[String]) -> bool {
    let mut used =
        built_in().iter().filter(|other| tool.spec().uses.contains(&other.spec().name()));
    !rule.is_empty() && (is_named(tool, rule) || used.any(|other| is_named(&**other, rule)))
}

/// `server__*` names every tool of an MCP server.
pub(crate) fn is_named(tool: &dyn Tool, names: &[String]) -> bool {
    let spec = tool.spec();
    names.iter().any(|name| {
        spec.answers_to(name)
            || name.strip_suffix('*').is_some_and(|start| spec.name().starts_with(start))
    })
}
