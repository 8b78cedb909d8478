//! Starts the actors, tells `Runs` which one executes each kind of run, and passes settings on.

use std::sync::{Arc, Mutex};

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    agent::Agent,
    arbiters::Arbiters,
    llm::{Models, NodeSettings, NodeStatus, PoolName, Route},
    lock,
    protocol::{RunError, Work},
    run::{Attached, Counts, Holders, Launcher, NewRun, RunSettings, Runs, Submitted},
    store::{Store, StoreError, runs::Idempotency},
    swarm::{Coordinator, WorkerCounts, Workers},
};

/// All that can change while the runtime runs.
#[derive(Clone)]
pub struct Settings {
    pub runs: RunSettings,
    pub nodes: Vec<NodeSettings>,
    pub workers: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Health {
    pub workers: WorkerCounts,
    pub nodes: Vec<NodeStatus>,
    pub runs: Counts,
}

#[derive(Clone)]
pub struct Runtime {
    pub runs: Runs,
    pub store: Store,
    models: Models,
    workers: Workers,
    run_settings: Arc<Mutex<RunSettings>>,
}

impl Runtime {
    /// Must be called on an actix arbiter, which becomes the first of `cores`.
    pub async fn start(
        store: Store,
        settings: Settings,
        holders: Holders,
        cores: usize,
    ) -> Result<Self, StoreError> {
        let (arbiters, models) = (Arbiters::start(cores), Models::start());
        models.configure(settings.nodes);
        let workers = Workers::start(models.clone(), arbiters.clone());
        workers.resize(settings.workers);
        let launcher: Launcher = {
            let (models, workers, store) = (models.clone(), workers.clone(), store.clone());
            Arc::new(move |ticket, work| match work {
                Work::Chat(turn) => Agent::launch(ticket, turn, models.clone(), store.clone()),
                Work::Swarm(job) => Coordinator::launch(ticket, job, arbiters.next()),
                Work::Worker(assignment) => workers.assign(ticket, assignment),
            })
        };
        let runs = Runs::start(store.clone(), settings.runs.clone(), holders, launcher).await?;
        Ok(Self { runs, store, models, workers, run_settings: Arc::new(Mutex::new(settings.runs)) })
    }

    /// Applies new settings to what runs and what will. No run is dropped.
    pub fn configure(&self, settings: Settings) {
        self.models.configure(settings.nodes);
        self.workers.resize(settings.workers);
        self.runs.configure(settings.runs.clone());
        *lock(&self.run_settings) = settings.runs;
    }

    /// Starts a run that is cancelled when the result is dropped.
    pub async fn attach(
        &self,
        new: NewRun,
        work: Work,
        streaming: bool,
    ) -> Result<Attached, RunError> {
        self.check(&new, &work)?;
        self.runs.attach(new, work, streaming).await
    }

    /// Starts a run that outlives its client and a restart.
    pub async fn submit(
        &self,
        new: NewRun,
        work: Work,
        idempotency: Option<Idempotency>,
    ) -> Result<Submitted, RunError> {
        self.check(&new, &work)?;
        self.runs.submit(new, work, idempotency).await
    }

    pub async fn health(&self) -> Result<Health, RunError> {
        Ok(Health {
            workers: self.workers.counts().await,
            nodes: self.models.status().await,
            runs: self.runs.counts().await?,
        })
    }

    /// Refuses work that no node could serve.
    fn check(&self, new: &NewRun, work: &Work) -> Result<(), RunError> {
        let priced = {
            let settings = lock(&self.run_settings);
            new.budget.within(settings.budget).usd.is_some()
                || settings.keys.get(&new.owner.key).is_some_and(|limits| limits.on_money())
        };
        let (pool, node, prompt) = match work {
            Work::Chat(turn) => (PoolName::Main, &turn.node, &turn.prompt),
            Work::Swarm(job) => (PoolName::Swarm, &job.node, &job.prompt),
            Work::Worker(assignment) => (PoolName::Swarm, &assignment.node, &*assignment.prompt),
        };
        self.models.check(Route { pool, node: node.as_deref() }, prompt, priced)
    }
}
