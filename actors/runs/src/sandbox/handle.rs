//! The handle through which the rest of the server runs code in the sandbox.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Addr, Supervisor};
use ghostswarm_protocol::{lock, ports::ContainerEngine};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::{
    Executed, Execution, SandboxError, SandboxSettings, SandboxStatus, Workspace,
    call::Call,
    execution::MAX_CODE_BYTES,
    health::Health,
    pool::{Command, ContainerLease, SandboxPool},
    queue::Waiter,
    transfer::TransferError,
};

/// How many containers a call tries before it gives up. The code runs in only one.
const ATTEMPTS: usize = 4;
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Sandbox {
    pool: Addr<SandboxPool>,
    engine: Arc<dyn ContainerEngine>,
    health: watch::Receiver<Health>,
    /// The settings that were last sent to the pool.
    settings: Arc<Mutex<SandboxSettings>>,
}

impl Sandbox {
    /// Starts the pool and returns at once. In the background, the pool removes the leftover
    /// containers of `instance`, pulls the image and starts warm containers. Because of that
    /// removal, two live processes must never share an `instance`.
    pub fn start(
        engine: Arc<dyn ContainerEngine>,
        instance: String,
        settings: SandboxSettings,
    ) -> Self {
        let (publisher, health) = watch::channel(Health::at_start(settings.enabled));
        let pool = SandboxPool::new(engine.clone(), &instance, settings.clone(), publisher);
        let settings = Arc::new(Mutex::new(settings));
        Self { pool: Supervisor::start(|_| pool), engine, health, settings }
    }

    /// Applies new settings. Calls that are running keep their old limits.
    pub fn configure(&self, settings: SandboxSettings) {
        let mut latest = lock(&self.settings);
        latest.clone_from(&settings);
        self.pool.do_send(Command::Configure(settings));
    }

    /// Returns why code cannot run now and how to fix that, or `None` if it can run or only
    /// waits for its image.
    pub fn unavailable(&self) -> Option<String> {
        let health = self.health.borrow();
        health.reason().filter(|_| !health.is_preparing())
    }

    /// Whether code in the sandbox can reach the network.
    pub fn has_network(&self) -> bool {
        lock(&self.settings).network
    }

    pub fn is_connecting(&self) -> bool {
        *self.health.borrow() == Health::Connecting
    }

    /// Returns once it is known whether there is an engine, and whether it has or can get the image.
    pub async fn until_started(&self) {
        // Wait for a reply from the pool first, so that earlier settings have taken effect.
        self.status().await;
        drop(self.health.clone().wait_for(|health| *health != Health::Connecting).await);
    }

    /// Runs code with the workspace as its current folder. Dropping the future kills all that the
    /// code started, and saves none of its changes.
    pub async fn execute(
        &self,
        workspace: &Workspace,
        execution: Execution,
    ) -> Result<Executed, SandboxError> {
        self.execute_guarding(workspace, execution, &[]).await
    }

    /// Like [`Self::execute`], and also reports if the code alters one of the `guarded` files.
    /// Their paths must be normalised.
    pub async fn execute_guarding(
        &self,
        workspace: &Workspace,
        execution: Execution,
        guarded: &[String],
    ) -> Result<Executed, SandboxError> {
        if execution.code.len() > MAX_CODE_BYTES {
            return Err(SandboxError::CodeTooLong);
        }
        for _ in 0..ATTEMPTS {
            let Some(mut lease) = self.lease(workspace).await? else {
                continue;
            };
            let (engine, settings) = (&*self.engine, &*lease.settings);
            let call = Call { engine, settings, workspace, execution: &execution, guarded };
            match call.prepare(&mut lease.container).await {
                Ok(()) => {
                    let finished = call.run(&mut lease.container).await?;
                    if finished.reusable {
                        lease.give_back();
                    }
                    return Ok(finished.executed);
                }
                Err(TransferError::Workspace(error)) => return Err(error.into()),
                Err(TransferError::Connection(error)) => {
                    tracing::debug!(%error, "replacing a container")
                }
            }
        }
        Err(SandboxError::Unavailable(
            "no container took the workspace's files; they must fit in `sandbox.memory`".into(),
        ))
    }

    /// Removes this workspace's idle containers, and with them their copies of its files.
    pub fn release_containers(&self, workspace: &Workspace) {
        self.pool.do_send(Command::RemoveIdle(workspace.id().clone()));
    }

    pub async fn status(&self) -> SandboxStatus {
        let (reply, status) = oneshot::channel();
        self.pool.do_send(Command::Report(reply));
        status.await.unwrap_or_else(|_| Health::Closed.status(&lock(&self.settings)))
    }

    /// Removes every container, including the busy ones.
    pub async fn shut_down(&self) {
        let (reply, done) = oneshot::channel();
        self.pool.do_send(Command::ShutDown(reply));
        if timeout(LONGEST_SHUTDOWN, done).await.is_err() {
            tracing::warn!("some containers are not removed yet; the next start will remove them");
        }
    }

    /// Waits for a container. Returns `None` if the pool restarted in the meantime.
    async fn lease(&self, workspace: &Workspace) -> Result<Option<ContainerLease>, SandboxError> {
        let (reply, lease) = oneshot::channel();
        self.pool.do_send(Command::Acquire(Waiter { workspace: workspace.id().clone(), reply }));
        let time_limit = lock(&self.settings).queue_timeout;
        timeout(time_limit, lease).await.map_err(|_| SandboxError::Busy)?.ok().transpose()
    }
}
