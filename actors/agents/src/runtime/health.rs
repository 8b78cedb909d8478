//! The health report, which gathers the status of every part of the runtime.

use futures_util::future::OptionFuture;
use ghostswarm_memory::MemoryStatus;
use ghostswarm_protocol::{Modality, RunError};
use ghostswarm_runs::{llm::NodeStatus, run::Counts, sandbox::SandboxStatus};
use ghostswarm_store::StorageStatus;
use serde::Serialize;
use utoipa::ToSchema;

use super::Runtime;
use crate::{
    cluster::{ClusterServer, ClusterStatus},
    swarm::WorkerCounts,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct Health {
    pub workers: WorkerCounts,
    pub nodes: Vec<NodeStatus>,
    pub sandbox: SandboxStatus,
    pub runs: Counts,
    pub memory: MemoryStatus,
    pub media: MediaStatus,
    pub storage: StorageStatus,
    /// Null without `[cluster]`.
    pub cluster: Option<ClusterStatus>,
}

/// What the server can do as it is configured.
#[derive(Debug, Serialize, ToSchema)]
pub struct MediaStatus {
    pub transcription: bool,
    pub speech: bool,
    pub vision: bool,
    pub image: bool,
}

impl Runtime {
    pub async fn health(&self) -> Result<Health, RunError> {
        Ok(Health {
            workers: self.workers.counts().await,
            nodes: self.models.status().await,
            sandbox: self.services.sandbox.status().await,
            runs: self.runs.counts().await?,
            memory: self.services.memory.status().await?,
            media: self.media_status(),
            storage: self.store.status(),
            cluster: OptionFuture::from(self.cluster_server.as_ref().map(ClusterServer::status))
                .await,
        })
    }

    fn media_status(&self) -> MediaStatus {
        let can = |modality| self.models.check_modality(modality, None, false).is_ok();
        MediaStatus {
            transcription: can(Modality::Transcription),
            speech: can(Modality::Speech),
            vision: self.can_see(),
            image: can(Modality::Image),
        }
    }
}
