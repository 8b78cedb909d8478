//! `MemoryContext`, which the memory actors share: the store, the settings, and model calls that
//! are charged to a run.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::{Budget, ErrorCode, Kind, Owner, RunError, lock, ports::Urgency};
use ghostswarm_runs::{
    llm::{Models, PoolName, Route},
    run::{NewRun, Run, Runs},
};
use ghostswarm_store::{Store, memory::backlog::IndexTask};
use tokio::sync::{OwnedMutexGuard, watch};

use crate::{Embedding, MemorySettings};

/// Texts are truncated to this length. Embedding models read little more, and some servers reject
/// longer input.
const MAX_EMBEDDED_BYTES: usize = 1500;

pub const BACKGROUND: Route<'static> = Route { pool: PoolName::Background, node: None };

/// The exclusive right to process one kind of task. The write of a result holds a clone, so the
/// permit lasts until the commit even if the caller is dropped.
pub type TaskPermit = Arc<OwnedMutexGuard<()>>;

pub struct MemoryContext {
    pub store: Store,
    pub models: Models,
    pub settings: Mutex<Arc<MemorySettings>>,
    pub runs: Runs,
    /// Why the embedder last failed. It is cleared when the embedder works again.
    pub embedder_error: Mutex<Option<String>>,
    /// Notifies the indexer that the backlog has new tasks.
    pub work_added: watch::Sender<()>,
    /// Notifies the indexer that the settings have changed.
    pub settings_changed: watch::Sender<()>,
    /// One lock for each kind of task, so that the `MemoryIndexer` and a light sleep never process
    /// the same batch.
    pub task_locks: [Arc<tokio::sync::Mutex<()>>; 2],
}

/// The run that is charged when a node computes embeddings.
#[derive(Clone)]
pub enum ChargeTo {
    Run(Run),
    /// A new run of this owner.
    Owner(Owner),
}

impl MemoryContext {
    pub fn settings(&self) -> Arc<MemorySettings> {
        lock(&self.settings).clone()
    }

    pub fn wake_indexer(&self) {
        self.work_added.send_replace(());
    }

    pub async fn acquire_permit(&self, task: IndexTask) -> TaskPermit {
        self.task_locks[task as usize].clone().lock_owned().await.into()
    }

    /// Does `work` in a new run of kind `memory`, which is charged to the owner's key.
    pub async fn in_run<T>(
        &self,
        owner: &Owner,
        title: &str,
        work: impl AsyncFnOnce(&Run) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let new =
            NewRun { owner: owner.clone(), budget: Budget::default(), title: Some(title.into()) };
        self.runs.run_inline(new, Kind::Memory, work).await
    }

    /// Returns the name of the embedding model. Each vector is stored with this name, and only
    /// vectors with the same name are compared.
    pub async fn model(&self, embedding: &Embedding) -> Result<String, RunError> {
        match embedding {
            Embedding::InProcess(embedder) => Ok(embedder.vector_space().into()),
            Embedding::Pool => self
                .models
                .embedding_model()
                .await
                .inspect_err(|error| self.update_status(Some(error))),
            Embedding::Off => Err(no_embedder()),
        }
    }

    /// Returns a unit vector for each text. Fails if `until` completes first.
    pub async fn embed(
        &self,
        (embedding, model): (&Embedding, &str),
        charge_to: &ChargeTo,
        mut texts: Vec<String>,
        urgency: Urgency,
        until: impl Future<Output = ()>,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        texts
            .iter_mut()
            .for_each(|text| text.truncate(text.floor_char_boundary(MAX_EMBEDDED_BYTES)));
        let count = texts.len();
        let embedded = match (embedding, charge_to) {
            (Embedding::InProcess(embedder), _) => {
                unless_timed_out(until, async {
                    embedder.embed(texts, urgency).await.map_err(failed)
                })
                .await
            }
            (Embedding::Pool, ChargeTo::Run(run)) => {
                unless_timed_out(until, self.models.embed(run, model, &texts, urgency)).await
            }
            (Embedding::Pool, ChargeTo::Owner(owner)) => {
                self.in_run(owner, "Embedding", async |run| {
                    unless_timed_out(until, self.models.embed(run, model, &texts, urgency)).await
                })
                .await
            }
            (Embedding::Off, _) => Err(no_embedder()),
        };
        let vectors = embedded.and_then(|vectors| normalised(vectors, count));
        self.update_status(vectors.as_ref().err());
        vectors
    }

    /// Updates the embedder's status after a call. Errors that the embedder did not cause leave the
    /// status as it is.
    fn update_status(&self, error: Option<&RunError>) {
        let is_embedder_error = |error: &&RunError| {
            matches!(
                error.code,
                ErrorCode::UpstreamError
                    | ErrorCode::UpstreamRateLimited
                    | ErrorCode::NoNode
                    | ErrorCode::InvalidRequest
            )
        };
        if error.is_some() && error.filter(is_embedder_error).is_none() {
            return;
        }
        // A rejection may quote one owner's text, and every owner can read the status.
        let message = error.map(|error| match error.code {
            ErrorCode::InvalidRequest => "the embedding node refused a request; the failed run of kind `memory` has its reply".into(),
            _ => error.message.clone(),
        });
        if std::mem::replace(&mut *lock(&self.embedder_error), message.clone()).is_none()
            && message.is_some()
        {
            tracing::warn!(
                "the embedder failed, so recall goes by keywords; GET /api/status says why"
            );
        }
    }
}

/// Whether the node rejected the input itself, so that sending it again cannot help.
pub fn is_rejected_input(error: &RunError) -> bool {
    matches!(error.code, ErrorCode::InvalidRequest | ErrorCode::ContextLengthExceeded)
}

/// Whether the cause lies with the calling run (its budget, a missing price or a cancellation), and
/// not with the node or the text.
pub fn is_caller_error(error: &RunError) -> bool {
    matches!(error.code, ErrorCode::BudgetExceeded | ErrorCode::NoPrice | ErrorCode::Cancelled)
}

async fn unless_timed_out<T>(
    until: impl Future<Output = ()>,
    work: impl Future<Output = Result<T, RunError>>,
) -> Result<T, RunError> {
    tokio::select! {
        result = work => result,
        () = until => Err(RunError::new(ErrorCode::UpstreamTimeout, "the embedder did not answer within `memory.recall_time`")),
    }
}

fn failed(why: impl Into<String>) -> RunError {
    RunError::new(ErrorCode::UpstreamError, why)
}

fn no_embedder() -> RunError {
    RunError::new(ErrorCode::NoNode, "there is no embedder")
}

fn normalised(mut vectors: Vec<Vec<f32>>, count: usize) -> Result<Vec<Vec<f32>>, RunError> {
    let size = vectors.first().map_or(0, Vec::len);
    if vectors.len() != count || size == 0 || vectors.iter().any(|vector| vector.len() != size) {
        return Err(failed("the embedder did not give one vector of one size for each text"));
    }
    for vector in &mut vectors {
        let length = vector.iter().map(|number| f64::from(*number).powi(2)).sum::<f64>().sqrt();
        if !length.is_finite() {
            return Err(failed("the embedder gave a number that is not finite"));
        }
        vector.iter_mut().for_each(|number| {
            *number = (f64::from(*number) / length.max(f64::MIN_POSITIVE)) as f32
        });
    }
    Ok(vectors)
}
