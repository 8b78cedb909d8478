//! What a runtime is started with.

use std::{path::PathBuf, sync::Arc};

use ghostswarm_memory::MemorySettings;
use ghostswarm_protocol::ports::{CommandFiles, ContainerEngine, DocumentReader, WebhookSender};
use ghostswarm_runs::{
    llm::NodeSettings,
    run::{Processes, RunSettings},
    sandbox::SandboxSettings,
};
use ghostswarm_store::Store;

use crate::{
    circadian::{CircadianSettings, Clock},
    cluster::Cluster,
    schedules::ScheduleSettings,
    services::ToolSettings,
};

/// The settings that can change while the runtime runs.
#[derive(Clone)]
pub struct Settings {
    pub runs: RunSettings,
    pub nodes: Vec<NodeSettings>,
    pub workers: usize,
    pub sandbox: SandboxSettings,
    pub tools: ToolSettings,
    pub memory: MemorySettings,
    pub schedules: ScheduleSettings,
    pub circadian: CircadianSettings,
    pub webhooks: Arc<dyn WebhookSender>,
}

/// The settings and adapters that stay the same while the runtime runs.
pub struct Setup {
    pub store: Store,
    pub processes: Processes,
    pub cores: usize,
    /// The folder that holds all workspaces.
    pub workspaces: PathBuf,
    pub engine: Arc<dyn ContainerEngine>,
    pub documents: Arc<dyn DocumentReader>,
    pub command_files: Arc<dyn CommandFiles>,
    /// The label of this process's containers. No other live process may have the same one.
    pub instance: String,
    /// The clock of the circadian cycle.
    pub clock: Clock,
    /// The cluster in which remote workers are found, if there is one.
    pub cluster: Option<Cluster>,
}
