//! The `Services` struct. It knows nothing of individual tools; `tools::ToolRegistry` does.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures_util::future::{join, join_all};
use ghostswarm_memory::Memory;
use ghostswarm_protocol::{FailureCase, Owner, RunError, RunId, TrialTask, lock};
use ghostswarm_runs::{
    llm::Models,
    run::Run,
    sandbox::{Sandbox, Workspaces},
};
use ghostswarm_store::Store;
use tokio::time::timeout;

use super::{
    file_texts::FileTexts,
    hooks::{MemoryDeleter, SleepHook},
    server_tools::{ServerLink, ServerTools, ToolDescriptor},
    summary_locks::SummaryLocks,
    tool_settings::ToolSettings,
    unstored_turns::UnstoredTurns,
};
use crate::{projects::Projects, schedules::Schedules};

/// How long a request waits to learn whether the container engine and the MCP servers are there.
const READY_TIMEOUT: Duration = Duration::from_secs(10);

/// The handles that agents and tools work with. A clone shares all state with the original.
#[derive(Clone)]
pub struct Services {
    pub sandbox: Sandbox,
    pub workspaces: Workspaces,
    pub file_texts: FileTexts,
    pub memory: Memory,
    pub projects: Projects,
    pub schedules: Schedules,
    pub(crate) store: Store,
    pub(crate) models: Models,
    pub(crate) shared: Arc<SharedState>,
    /// The tools that count as disabled for the holder of this clone.
    pub(crate) withheld_tools: Vec<String>,
}

/// The state of [`Services`] that belongs to none of its handles.
pub(crate) struct SharedState {
    tool_settings: Mutex<Arc<ToolSettings>>,
    sleep_hook: OnceLock<Box<dyn SleepHook>>,
    memory_deleter: OnceLock<Box<dyn MemoryDeleter>>,
    /// The root runs of the anonymous chats that are under way.
    anonymous_chats: Mutex<HashSet<RunId>>,
    unstored_turns: UnstoredTurns,
    summary_locks: Arc<SummaryLocks>,
    server_tools: Option<ServerTools>,
}

impl SharedState {
    pub fn new(tool_settings: ToolSettings) -> Self {
        Self {
            tool_settings: Mutex::new(tool_settings.into()),
            sleep_hook: OnceLock::new(),
            memory_deleter: OnceLock::new(),
            anonymous_chats: Mutex::default(),
            unstored_turns: UnstoredTurns::default(),
            summary_locks: Arc::default(),
            server_tools: None,
        }
    }
}

impl Services {
    /// The services for one run that this process executes for a server. The server decides which
    /// tools there are and which need approval, and the sandbox is this process's.
    pub(crate) fn for_remote_run(
        &self,
        descriptors: Vec<ToolDescriptor>,
        workspaces: Workspaces,
        link: Arc<dyn ServerLink>,
    ) -> Self {
        let names_where = |applies: fn(&ToolDescriptor) -> bool| {
            let descriptors = descriptors.iter().filter(|descriptor| applies(descriptor));
            descriptors.map(|descriptor| descriptor.declaration.name.to_string()).collect()
        };
        let settings = ToolSettings {
            approve: names_where(|descriptor| descriptor.needs_approval),
            disabled: names_where(|descriptor| descriptor.disabled),
            keys_without_memory: HashSet::new(),
            ..ToolSettings::clone(&self.tool_settings())
        };
        let shared = SharedState {
            summary_locks: self.shared.summary_locks.clone(),
            server_tools: Some(ServerTools { descriptors, link }),
            ..SharedState::new(settings)
        };
        let file_texts = self.file_texts.separate();
        Self { workspaces, file_texts, shared: Arc::new(shared), ..self.clone() }
    }

    /// The same services, with model calls that prefer the model that this index selects from a
    /// pool. See [`Models::with_model_index`].
    pub(crate) fn with_model_index(&self, index: Option<u32>) -> Self {
        Self { models: self.models.with_model_index(index), ..self.clone() }
    }

    /// The same services, with model calls that prefer this node. See [`Models::preferring`].
    pub(crate) fn preferring(&self, node: Option<&str>) -> Self {
        Self { models: self.models.preferring(node), ..self.clone() }
    }

    /// The same services, without these tools and those that do their work.
    pub(crate) fn withholding(self, withheld_tools: Vec<String>) -> Self {
        Self { withheld_tools, ..self }
    }

    /// Returns `None` unless these services come from [`Self::for_remote_run`].
    pub(crate) fn server_tools(&self) -> Option<&ServerTools> {
        self.shared.server_tools.as_ref()
    }

    pub(crate) fn tool_settings(&self) -> Arc<ToolSettings> {
        lock(&self.shared.tool_settings).clone()
    }

    pub(crate) fn configure_tools(&self, settings: ToolSettings) {
        *lock(&self.shared.tool_settings) = settings.into();
    }

    /// Whether this owner's workers may use the memory tools.
    pub(crate) fn has_memory(&self, owner: &Owner) -> bool {
        !self.tool_settings().keys_without_memory.contains(&*owner.key)
    }

    /// Waits until it is known which tools can work. That takes time only just after a start.
    pub async fn until_ready(&self) {
        let _ = timeout(READY_TIMEOUT, join(self.sandbox.until_started(), self.until_mcp_ready()))
            .await;
    }

    /// Waits until it is known whether the sandbox works.
    pub(crate) async fn until_sandbox_ready(&self) {
        if self.sandbox.is_connecting() {
            let _ = timeout(READY_TIMEOUT, Box::pin(self.sandbox.until_started())).await;
        }
    }

    /// Waits until each MCP server has started or failed, for as long as its own timeout allows.
    pub(crate) async fn until_mcp_ready(&self) {
        join_all(self.tool_settings().servers.iter().map(|server| server.until_started())).await;
    }

    /// Marks a chat and all runs below it as anonymous, or removes the mark. A chat is never
    /// resumed, so the mark need not be stored.
    pub(crate) fn set_anonymous(&self, chat: &Run, is_anonymous: bool) {
        let mut chats = lock(&self.shared.anonymous_chats);
        if is_anonymous {
            chats.insert(chat.id().clone());
        } else {
            chats.remove(chat.id());
        }
    }

    /// Whether the run is an anonymous chat, or was started by one.
    pub(crate) fn is_anonymous(&self, run: &Run) -> bool {
        let root = run.id().lineage().last().unwrap_or_default();
        lock(&self.shared.anonymous_chats).contains(root)
    }

    pub(crate) fn unstored_turns(&self) -> &UnstoredTurns {
        &self.shared.unstored_turns
    }

    pub(crate) fn summary_locks(&self) -> &SummaryLocks {
        &self.shared.summary_locks
    }

    /// The memory deleter holds these services itself, so it can only be set once they exist.
    pub(crate) fn set_memory_deleter(&self, memory_deleter: Box<dyn MemoryDeleter>) {
        let _ = self.shared.memory_deleter.set(memory_deleter);
    }

    pub(crate) fn memory_deleter(&self) -> Result<&dyn MemoryDeleter, RunError> {
        self.shared.memory_deleter.get().map(Box::as_ref).ok_or_else(RunError::shutting_down)
    }

    /// The circadian cycle holds these services, so its hook can only be set once they exist.
    pub(crate) fn set_sleep_hook(&self, hook: Box<dyn SleepHook>) {
        let _ = self.shared.sleep_hook.set(hook);
    }

    pub(crate) fn sleep_hook(&self) -> Option<&dyn SleepHook> {
        self.shared.sleep_hook.get().map(Box::as_ref)
    }

    /// Records a failure, from which a later sleep may draw a lesson.
    pub(crate) fn note_failure_case(&self, run: &Run, task: String, outcome: String) {
        if let Some(hook) = self.sleep_hook_for(run) {
            hook.note_failure_case(run, FailureCase { task, outcome });
        }
    }

    /// Records a checked task, on which a later sleep may test lessons.
    pub(crate) fn note_trial_task(&self, run: &Run, task: TrialTask) {
        if let Some(hook) = self.sleep_hook_for(run) {
            hook.note_trial_task(run, task);
        }
    }

    /// Sleep must not learn from a tainted run, since a lesson could then come from outside text.
    fn sleep_hook_for(&self, run: &Run) -> Option<&dyn SleepHook> {
        self.sleep_hook().filter(|_| run.is_stored() && !run.is_tainted())
    }
}
