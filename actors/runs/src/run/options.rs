//! What a caller passes to `Runs` to configure it or to start a run, and what it gets back.

use std::{collections::HashMap, sync::Arc};

use ghostswarm_protocol::{Budget, ErrorCode, KeyLimits, Owner, RunError, RunId, TraceParent};
use ghostswarm_store::{self as store, Tx, runs, runs::Idempotency};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug)]
pub struct RunSettings {
    /// The most root runs that may be unfinished at once.
    pub max_runs: usize,
    /// Caps the budget of each new root run, and of each row of a batch.
    pub budget: Budget,
    /// The limits of each API key, by the key's name.
    pub keys: HashMap<Arc<str>, KeyLimits>,
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub owner: Owner,
    pub budget: Budget,
    pub title: Option<String>,
}

/// The options of a run that lives only as long as its client's connection.
#[derive(Clone, Debug, Default)]
pub struct AttachOptions {
    pub streaming: bool,
    /// Whether to store only the run's status and usage, and none of its text.
    pub unstored: bool,
    pub trace: Option<TraceParent>,
    /// Warnings about the request, which become the run's first.
    pub warnings: Vec<String>,
}

/// More writes for the transaction that accepts a run. If they fail, the run is not created.
pub type OnSubmit = Box<dyn Fn(&Tx, &RunId) -> store::Result<()> + Send>;

/// The options of a run that outlives its client. They are stored with the run.
#[derive(Default)]
pub struct SubmitOptions {
    pub idempotency: Option<Idempotency>,
    /// The URL to notify when the run ends.
    pub webhook: Option<String>,
    pub on_submit: Option<OnSubmit>,
    pub trace: Option<TraceParent>,
}

#[derive(Clone, Debug)]
pub struct Submitted {
    pub id: RunId,
    /// Whether the idempotency key was used before. If so, `id` is the run that it started then.
    pub repeated: bool,
}

impl Submitted {
    /// Finds the run that an idempotency key started before. The inner result is an error if the
    /// key was used with a different request.
    pub(super) fn find_earlier(
        db: &Tx,
        owner: &Owner,
        idempotency: Option<&Idempotency>,
    ) -> store::Result<Option<Result<Self, RunError>>> {
        let Some(idempotency) = idempotency else { return Ok(None) };
        Ok(runs::first_use(db, owner, &idempotency.key)?.map(|(id, fingerprint)| {
            if fingerprint == idempotency.fingerprint {
                return Ok(Self { id, repeated: true });
            }
            let message = format!("this Idempotency-Key started run {id} with a different request; use a new key for new work");
            Err(RunError::new(ErrorCode::IdempotencyConflict, message))
        }))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
#[schema(as = RunCounts)]
pub struct Counts {
    /// Root runs that are accepted and have not ended.
    pub unfinished: usize,
    pub max: usize,
    pub calls_in_flight: usize,
}
