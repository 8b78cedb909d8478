//! What all of memory's actors work with: the store, the settings, and models that someone pays for.

use std::sync::{Arc, Mutex, OnceLock};

use ghostswarm_protocol::{Budget, ErrorCode, Kind, Owner, RunError, lock, ports::Urgency};
use ghostswarm_runs::{
    llm::{Models, PoolName, Route},
    run::{NewRun, Run, Runs},
};
use ghostswarm_store::{Store, memory::backlog::IndexTask};
use tokio::sync::{OwnedMutexGuard, watch};

use crate::{Embedding, MemorySettings};

/// Embedding models read little more, and some servers refuse what they do not read.
const LONGEST_EMBEDDED: usize = 1500;

pub const BACKGROUND: Route<'static> = Route { pool: PoolName::Background, node: None };

/// The sole right to do one kind of chore. The write of a result holds a clone, so that it lasts
/// until the commit even if whoever asked for that is dropped.
pub type Turn = Arc<OwnedMutexGuard<()>>;

pub struct MemoryContext {
    pub store: Store,
    pub models: Models,
    pub settings: Mutex<Arc<MemorySettings>>,
    pub runs: OnceLock<Runs>,
    /// Why the embedder last failed, until it works again.
    pub embedder_error: Mutex<Option<String>>,
    /// Touched when the journal has new chores, and when the settings have changed.
    pub nudged: watch::Sender<()>,
    pub configured: watch::Sender<()>,
    /// One for each kind of chore, so that the `MemoryIndexer` and a light sleep never do the same.
    pub turns: [Arc<tokio::sync::Mutex<()>>; 2],
}

/// Who is charged if a node embeds.
#[derive(Clone)]
pub enum Payer {
    Run(Run),
    /// In a run of its own.
    Owner(Owner),
}

impl MemoryContext {
    pub fn settings(&self) -> Arc<MemorySettings> {
        lock(&self.settings).clone()
    }

    pub fn nudge(&self) {
        self.nudged.send_replace(());
    }

    pub async fn turn_at(&self, chore: IndexTask) -> Turn {
        self.turns[chore as usize].clone().lock_owned().await.into()
    }

    /// Does work in a run of kind `memory`, which the owner's key pays for.
    pub async fn in_run<T>(
        &self,
        owner: &Owner,
        title: &str,
        work: impl AsyncFnOnce(&Run) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let new =
            NewRun { owner: owner.clone(), budget: Budget::default(), title: Some(title.into()) };
        self.runs.get().ok_or_else(RunError::shutting_down)?.within(new, Kind::Memory, work).await
    }

    /// The name of the model that embeds, which stands for its space.
    pub async fn model(&self, embedding: &Embedding) -> Result<String, RunError> {
        match embedding {
            Embedding::InProcess(embedder) => Ok(embedder.space().into()),
            Embedding::Pool => {
                self.models.embedding_model().await.inspect_err(|error| self.note(Some(error)))
            }
            Embedding::Off => Err(no_embedder()),
        }
    }

    /// One vector of length 1 for each text, or a failure once `until` has come.
    pub async fn embed(
        &self,
        (embedding, model): (&Embedding, &str),
        payer: &Payer,
        mut texts: Vec<String>,
        urgency: Urgency,
        until: impl Future<Output = ()>,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        texts.iter_mut().for_each(|text| text.truncate(text.floor_char_boundary(LONGEST_EMBEDDED)));
        let count = texts.len();
        let embedded = match (embedding, payer) {
            (Embedding::InProcess(embedder), _) => {
                before(until, async { embedder.embed(texts, urgency).await.map_err(failed) }).await
            }
            (Embedding::Pool, Payer::Run(run)) => {
                before(until, self.models.embed(run, model, &texts, urgency)).await
            }
            (Embedding::Pool, Payer::Owner(owner)) => {
                self.in_run(owner, "Embedding", async |run| {
                    before(until, self.models.embed(run, model, &texts, urgency)).await
                })
                .await
            }
            (Embedding::Off, _) => Err(no_embedder()),
        };
        let vectors = embedded.and_then(|vectors| normalised(vectors, count));
        self.note(vectors.as_ref().err());
        vectors
    }

    fn note(&self, error: Option<&RunError>) {
        let ours = |error: &&RunError| {
            matches!(
                error.code,
                ErrorCode::UpstreamError
                    | ErrorCode::UpstreamRateLimited
                    | ErrorCode::NoNode
                    | ErrorCode::InvalidRequest
            )
        };
        if error.is_some() && error.filter(ours).is_none() {
            return;
        }
        // A refusal may quote one owner's text, and the status is for all.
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

/// The node will not take what it was sent, however often it is asked.
pub fn is_refusal(error: &RunError) -> bool {
    matches!(error.code, ErrorCode::InvalidRequest | ErrorCode::ContextLengthExceeded)
}

/// The cause lies with who pays, and neither with the node nor with the text.
pub fn is_own_fault(error: &RunError) -> bool {
    matches!(error.code, ErrorCode::BudgetExceeded | ErrorCode::NoPrice | ErrorCode::Cancelled)
}

async fn before<T>(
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
