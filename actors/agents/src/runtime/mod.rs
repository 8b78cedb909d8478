//! Starts the actors, tells `Runs` which one executes each kind of run, and passes settings on.

mod admission;
mod batches;
mod media;
mod policy;
mod retention;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::OptionFuture;
use ghostswarm_memory::{Memory, MemorySettings, MemoryStatus};
use ghostswarm_protocol::{
    RunError, Work, lock,
    ports::{Broker, CommandFiles, ContainerEngine, DocumentReader, WebhookSender},
};
use ghostswarm_runs::{
    llm::{Models, NodeSettings, NodeStatus, PoolName},
    run::{
        AttachOptions, Attached, Counts, Holders, Launcher, NewRun, RunSettings, Runs,
        SubmitOptions, Submitted,
    },
    sandbox::{Sandbox, SandboxSettings, SandboxStatus, Workspaces},
};
use ghostswarm_store::{StorageStatus, Store, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::media::{Made, MediaCaller, MediaStatus};
use crate::{
    agent::{Agent, Start},
    arbiters::Arbiters,
    batch::Batches,
    circadian::{CircadianSettings, Clock, Cycle},
    cluster::{Cluster, ClusterServer, ClusterStatus, RemoteWorkerHost},
    deletion::Deleter,
    projects::Projects,
    schedules::{ScheduleSettings, Schedules},
    services::{Services, SharedState, ToolSettings},
    swarm,
    swarm::{Assign, Coordinator, WorkerCounts, Workers},
    workflow::{GoalActor, WebhookDispatchers},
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
    pub holders: Holders,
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

#[derive(Clone)]
pub struct Runtime {
    pub runs: Runs,
    pub store: Store,
    pub services: Services,
    pub cycle: Cycle,
    pub deleter: Deleter,
    batches: Batches,
    models: Models,
    workers: Workers,
    cluster_server: Option<ClusterServer>,
    webhook_dispatchers: WebhookDispatchers,
    run_settings: Arc<Mutex<RunSettings>>,
}

impl Runtime {
    /// Must be called on an actix arbiter, which becomes the first of `cores`.
    pub async fn start(setup: Setup, settings: Settings) -> Result<Self, StoreError> {
        let Setup {
            store,
            holders,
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
        let is_server = holders.own.is_none();
        let (runs, runs_starter) = Runs::new(store.clone());
        let (memory, indexer) = Memory::start(
            store.clone(),
            models.clone(),
            runs.clone(),
            documents,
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
            memory,
            projects,
            schedules: Schedules::new(store.clone(), runs.clone(), settings.schedules),
            shared: Arc::new(SharedState::new(settings.tools)),
        };
        let deleter = Deleter::new(store.clone(), runs.clone(), services.clone(), command_files);
        services.set_forgetter(Box::new(deleter.clone()));
        let workers = Workers::start(services.clone(), arbiters.clone());
        workers.resize(settings.workers);
        let cluster_server = cluster.map(|cluster| {
            ClusterServer::start(cluster, services.clone(), workers.clone(), arbiters.clone())
        });
        let batches = Batches::new(services.clone(), workers.clone(), arbiters.clone());
        let cycle = Cycle::new(
            services.clone(),
            is_server.then(|| runs.clone()),
            clock,
            settings.circadian,
        );
        let launcher: Launcher =
            {
                let services = services.clone();
                let (workers, batches, cycle) = (workers.clone(), batches.clone(), cycle.clone());
                Arc::new(move |guard, work| match work {
                    // An agent starts on the calling arbiter, so that its tokens reach the client's
                    // connection without changing threads.
                    Work::Chat(work) => Start { guard, work }.send_to(Agent::new(services.clone())),
                    Work::Tool(work) => Start { guard, work }.send_to(Agent::new(services.clone())),
                    Work::Swarm(work) => Start { guard, work }
                        .send_on(arbiters.next(), Coordinator::new(services.clone())),
                    Work::Goal(work) => Start { guard, work }
                        .send_on(arbiters.next(), GoalActor::new(services.clone())),
                    Work::Project(work) => Start { guard, work }
                        .send_on(arbiters.next(), GoalActor::new(services.clone())),
                    Work::Worker(assignment) => workers.assign(Assign::new(guard, assignment)),
                    Work::Sleep(sleep) => cycle.launch(guard, sleep, arbiters.next()),
                    Work::Batch(batch) => batches.launch(guard, batch),
                })
            };
        let interrupted =
            runs_starter.start(settings.runs.clone(), holders, policy::policy_of, launcher).await?;
        // Background work starts only after recovery, so that it sees the store as recovery left it.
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

    /// Starts a run that is cancelled when the result is dropped.
    pub async fn attach(
        &self,
        new: NewRun,
        work: Work,
        mut options: AttachOptions,
    ) -> Result<Attached, RunError> {
        self.check(&new, &work).await?;
        self.cycle.note_activity();
        options.unstored |= matches!(&work, Work::Chat(turn) if turn.housekeeping);
        self.runs.attach(new, work, options).await
    }

    /// Starts a run that outlives its client and a restart.
    pub async fn submit(
        &self,
        new: NewRun,
        work: Work,
        options: SubmitOptions,
    ) -> Result<Submitted, RunError> {
        // A repeated idempotency key is answered even if the same request would be refused now.
        if let Some(earlier) = self.runs.repeat(&new.owner, options.idempotency.as_ref()).await? {
            return Ok(earlier);
        }
        self.check(&new, &work).await?;
        self.cycle.note_activity();
        self.runs.submit(new, work, options).await
    }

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

    /// Offers this process's workers to a server, as remote workers. `folder` holds their files.
    pub fn hire_out(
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
