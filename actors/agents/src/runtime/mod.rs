//! Starts the actors, tells `Runs` which one executes each kind of run, and passes settings on.

mod admission;
mod batches;
mod media;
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
    agent::{Agent, Services},
    arbiters::Arbiters,
    batch::Batches,
    circadian::{CircadianSettings, Clock, Cycle},
    cluster::{Cluster, ClusterServer, ClusterStatus, RemoteWorkerHost},
    deletion::Deleter,
    projects::Projects,
    schedules::{ScheduleSettings, Schedules},
    swarm,
    swarm::{Assign, Coordinator, WorkerCounts, Workers},
    tools::{ToolSettings, Toolbox},
    workflow::{GoalActor, WebhookDispatchers},
};

/// All that can change while the runtime runs.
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

/// What stays the same while the runtime runs.
pub struct Setup {
    pub store: Store,
    pub holders: Holders,
    pub cores: usize,
    /// The folder that holds all workspaces.
    pub workspaces: PathBuf,
    pub engine: Arc<dyn ContainerEngine>,
    pub documents: Arc<dyn DocumentReader>,
    pub command_files: Arc<dyn CommandFiles>,
    /// Labels our containers. No other live process may have it.
    pub instance: String,
    /// What the circadian cycle goes by.
    pub clock: Clock,
    /// Where its remote workers are.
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
    pub toolbox: Toolbox,
    pub cycle: Cycle,
    pub deleter: Deleter,
    batches: Batches,
    models: Models,
    workers: Workers,
    reception: Option<ClusterServer>,
    couriers: WebhookDispatchers,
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
        let (memory, journal) =
            Memory::start(store.clone(), models.clone(), documents, settings.memory, is_server)
                .await?;
        let sandbox = Sandbox::start(engine, instance, settings.sandbox);
        let projects =
            Projects::start(store.clone(), sandbox.clone(), workspaces.clone(), is_server).await?;
        let toolbox = Toolbox::new(
            sandbox,
            workspaces,
            memory,
            projects,
            Schedules::new(store.clone(), settings.schedules),
            models.clone(),
            settings.tools,
        );
        let kit = Services {
            models: models.clone(),
            toolbox: toolbox.clone(),
            store: store.clone(),
            summarising: Default::default(),
        };
        let workers = Workers::start(kit.clone(), arbiters.clone());
        workers.resize(settings.workers);
        let reception = cluster.map(|cluster| {
            ClusterServer::start(cluster, kit.clone(), workers.clone(), arbiters.clone())
        });
        let batches = Batches::new(kit.clone(), workers.clone(), arbiters.clone());
        let cycle = Cycle::new(kit.clone(), clock, settings.circadian);
        let launcher: Launcher = {
            let (workers, batches, cycle) = (workers.clone(), batches.clone(), cycle.clone());
            Arc::new(move |ticket, work| match work {
                Work::Chat(turn) => Agent::chat(ticket, turn, kit.clone()),
                Work::Tool(call) => Agent::call(ticket, call, kit.clone()),
                Work::Swarm(job) => Coordinator::launch(ticket, job, kit.clone(), arbiters.next()),
                Work::Worker(assignment) => workers.assign(Assign::new(ticket, assignment)),
                Work::Goal(goal) => GoalActor::goal(ticket, goal, kit.clone(), arbiters.next()),
                Work::Project(advance) => {
                    GoalActor::advance(ticket, advance, kit.clone(), arbiters.next())
                }
                Work::Sleep(sleep) => cycle.launch(ticket, sleep, arbiters.next()),
                Work::Batch(batch) => batches.launch(ticket, batch),
            })
        };
        let (runs, interrupted) =
            Runs::start(store.clone(), settings.runs.clone(), holders, launcher).await?;
        toolbox.memory.attach(runs.clone(), journal);
        toolbox.projects.attach(runs.clone());
        toolbox.schedules.attach(runs.clone(), is_server);
        if is_server {
            cycle.attach(runs.clone());
        }
        let deleter = Deleter::new(store.clone(), runs.clone(), toolbox.clone(), command_files);
        let _ = toolbox.forgetter.set(Box::new(deleter.clone()));
        let couriers = WebhookDispatchers::start(store.clone(), settings.webhooks, is_server);
        actix::spawn(swarm::clear_interrupted(toolbox.clone(), interrupted));
        Ok(Self {
            runs,
            store,
            toolbox,
            cycle,
            deleter,
            batches,
            models,
            workers,
            reception,
            couriers,
            run_settings: Arc::new(Mutex::new(settings.runs)),
        })
    }

    /// Applies new settings to what runs and what will. No run is dropped.
    pub fn configure(&self, settings: Settings) {
        self.models.configure(settings.nodes);
        self.workers.resize(settings.workers);
        self.toolbox.workspaces.set_limit(settings.sandbox.workspace_bytes);
        self.toolbox.sandbox.configure(settings.sandbox);
        self.toolbox.configure(settings.tools);
        self.toolbox.memory.configure(settings.memory);
        self.toolbox.schedules.configure(settings.schedules);
        self.cycle.configure(settings.circadian);
        self.couriers.configure(settings.webhooks);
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
        terms: SubmitOptions,
    ) -> Result<Submitted, RunError> {
        // A repeat is answered even if the same request would be refused today.
        if let Some(earlier) = self.runs.repeat(&new.owner, terms.idempotency.as_ref()).await? {
            return Ok(earlier);
        }
        self.check(&new, &work).await?;
        self.cycle.note_activity();
        self.runs.submit(new, work, terms).await
    }

    pub async fn health(&self) -> Result<Health, RunError> {
        Ok(Health {
            workers: self.workers.counts().await,
            nodes: self.models.status().await,
            sandbox: self.toolbox.sandbox.status().await,
            runs: self.runs.counts().await?,
            memory: self.toolbox.memory.status().await?,
            media: self.media_status(),
            storage: self.store.status(),
            cluster: OptionFuture::from(self.reception.as_ref().map(ClusterServer::status)).await,
        })
    }

    /// Puts its workers at the service of another process. `folder` is for their files.
    pub fn hire_out(
        &self,
        name: &str,
        broker: Arc<dyn Broker>,
        folder: PathBuf,
    ) -> RemoteWorkerHost {
        let Self { models, toolbox, store, workers, .. } = self.clone();
        let kit = Services { models, toolbox, store, summarising: Default::default() };
        RemoteWorkerHost::start(name, broker, folder, kit, workers)
    }

    /// How many calls wait for a node of each pool.
    pub async fn calls_waiting(&self) -> Vec<(PoolName, usize)> {
        self.models.waiting().await
    }

    /// Gives work in flight `grace` to end, stops the rest, and removes every container.
    pub async fn shut_down(&self, grace: Duration) {
        self.cycle.shut_down().await;
        self.runs.shut_down(grace).await;
        self.toolbox.sandbox.shut_down().await;
    }
}
