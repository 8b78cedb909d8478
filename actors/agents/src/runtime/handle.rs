//! `Runtime`: it starts the actors, passes new settings on to them, and shuts down.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use ghostswarm_memory::Memory;
use ghostswarm_protocol::{lock, ports::Broker};
use ghostswarm_runs::{
    llm::{Models, PoolName},
    run::{RunSettings, Runs},
    sandbox::{Sandbox, Workspaces},
};
use ghostswarm_store::{Store, StoreError};

use super::{
    launcher::launcher,
    policy,
    settings::{Settings, Setup},
};
use crate::{
    arbiters::Arbiters,
    batch::Batches,
    circadian::CircadianCycle,
    cluster::{ClusterServer, RemoteWorkerHost},
    deletion::Deleter,
    projects::Projects,
    schedules::Schedules,
    services::{FileTexts, Services, SharedState},
    swarm::{self, Workers},
    workflow::WebhookDispatchers,
};

#[derive(Clone)]
pub struct Runtime {
    pub runs: Runs,
    pub store: Store,
    pub services: Services,
    pub cycle: CircadianCycle,
    pub deleter: Deleter,
    pub(super) batches: Batches,
    pub(super) models: Models,
    pub(super) workers: Workers,
    pub(super) cluster_server: Option<ClusterServer>,
    webhook_dispatchers: WebhookDispatchers,
    pub(super) run_settings: Arc<Mutex<RunSettings>>,
}

impl Runtime {
    /// Must be called on an actix arbiter, which becomes the first of `cores`.
    pub async fn start(setup: Setup, settings: Settings) -> Result<Self, StoreError> {
        let Setup {
            store,
            processes,
            cores,
            workspaces,
            engine,
            documents,
            command_files,
            instance,
            clock,
            cluster,
        } = setup;
        let (arbiters, models) = (Arbiters::start(cores), Models::start());
        models.configure(settings.nodes);
        let workspaces = Workspaces::new(workspaces, settings.sandbox.workspace_bytes);
        let is_server = processes.command_name.is_none();
        let (runs, runs_starter) = Runs::new(store.clone());
        let (memory, indexer) = Memory::start(
            store.clone(),
            models.clone(),
            runs.clone(),
            documents.clone(),
            settings.memory,
            is_server,
        )
        .await?;
        let sandbox = Sandbox::start(engine, instance, settings.sandbox);
        let projects = Projects::start(
            store.clone(),
            runs.clone(),
            sandbox.clone(),
            workspaces.clone(),
            is_server,
        )
        .await?;
        let services = Services {
            store: store.clone(),
            models: models.clone(),
            sandbox,
            workspaces,
            file_texts: FileTexts::new(documents),
            memory,
            projects,
            schedules: Schedules::new(store.clone(), runs.clone(), settings.schedules),
            shared: Arc::new(SharedState::new(settings.tools)),
            withheld_tools: Vec::new(),
        };
        let deleter = Deleter::new(store.clone(), runs.clone(), services.clone(), command_files);
        services.set_memory_deleter(Box::new(deleter.clone()));
        let workers = Workers::start(services.clone(), arbiters.clone());
        workers.resize(settings.workers);
        let cluster_server = cluster.map(|cluster| {
            ClusterServer::start(cluster, services.clone(), workers.clone(), arbiters.clone())
        });
        let batches = Batches::new(services.clone(), workers.clone(), arbiters.clone());
        let cycle = CircadianCycle::new(
            services.clone(),
            is_server.then(|| runs.clone()),
            clock,
            settings.circadian,
        );
        let launcher =
            launcher(services.clone(), arbiters, workers.clone(), batches.clone(), cycle.clone());
        let interrupted = runs_starter
            .start(settings.runs.clone(), processes, policy::policy_of, launcher)
            .await?;
        // Background work starts only after recovery, so that it sees the store as recovery left
        // it.
        if let Some(indexer) = indexer {
            indexer.spawn();
        }
        if is_server {
            services.schedules.start_firing();
            cycle.start();
        }
        let webhook_dispatchers =
            WebhookDispatchers::start(store.clone(), settings.webhooks, is_server);
        actix::spawn(swarm::clear_interrupted(services.clone(), interrupted));
        Ok(Self {
            runs,
            store,
            services,
            cycle,
            deleter,
            batches,
            models,
            workers,
            cluster_server,
            webhook_dispatchers,
            run_settings: Arc::new(Mutex::new(settings.runs)),
        })
    }

    /// Applies new settings to current and future runs. No run is dropped.
    pub fn configure(&self, settings: Settings) {
        self.models.configure(settings.nodes);
        self.workers.resize(settings.workers);
        self.services.workspaces.set_limit(settings.sandbox.workspace_bytes);
        self.services.sandbox.configure(settings.sandbox);
        self.services.configure_tools(settings.tools);
        self.services.memory.configure(settings.memory);
        self.services.schedules.configure(settings.schedules);
        self.cycle.configure(settings.circadian);
        self.webhook_dispatchers.configure(settings.webhooks);
        self.runs.configure(settings.runs.clone());
        *lock(&self.run_settings) = settings.runs;
    }

    /// Offers this process's workers to a server, as remote workers. `folder` holds their files.
    pub fn serve_as_remote_worker(
        &self,
        name: &str,
        broker: Arc<dyn Broker>,
        folder: PathBuf,
    ) -> RemoteWorkerHost {
        RemoteWorkerHost::start(name, broker, folder, self.services.clone(), self.workers.clone())
    }

    /// How many calls wait for a node of each pool.
    pub async fn calls_waiting(&self) -> Vec<(PoolName, usize)> {
        self.models.waiting().await
    }

    /// Gives work in flight `grace` to end, stops the rest, and removes every container.
    pub async fn shut_down(&self, grace: Duration) {
        self.cycle.shut_down().await;
        self.runs.shut_down(grace).await;
        self.services.sandbox.shut_down().await;
    }
}
