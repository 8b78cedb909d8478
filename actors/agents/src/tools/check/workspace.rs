//! The workspace in which a check runs. It is thrown away afterwards, with its container.

use ghostswarm_protocol::{ErrorCode, Owner, RunError, RunId};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Executed, Execution, Sandbox, SandboxError, Workspace},
};

use crate::services::Services;

/// A check's workspace. Dropping it removes its files and its container, so a cancelled check
/// leaves nothing behind.
pub(crate) struct CheckWorkspace {
    pub workspace: Workspace,
    sandbox: Sandbox,
    is_removed: bool,
}

impl CheckWorkspace {
    /// The id under which a run's check workspace is kept. A run has one check at a time.
    pub fn id(run: &RunId) -> RunId {
        run.child("check")
    }

    /// Removes what a check of `run` has left behind, if a crash interrupted one.
    pub async fn remove_leftovers(services: &Services, owner: &Owner, run: &RunId) {
        let workspace = services.workspaces.of_run(owner, &Self::id(run));
        services.sandbox.release_containers(&workspace);
        destroy_or_warn(workspace).await;
    }

    /// Creates an empty workspace, and for that removes whatever a crash has left there.
    pub async fn new(run: &Run, services: &Services) -> Result<Self, RunError> {
        services.until_ready().await;
        let workspace = services.workspaces.of_run(run.owner(), &Self::id(run.id()));
        workspace.destroy().await?;
        Ok(Self { workspace, sandbox: services.sandbox.clone(), is_removed: false })
    }

    /// Runs the code, reports whether it altered a `guarded` file, and removes the workspace. An
    /// error means that the code could not run, not that it is at fault.
    pub async fn execute(
        mut self,
        execution: Execution,
        guarded: &[String],
    ) -> Result<Executed, RunError> {
        let executed = self.sandbox.execute_guarding(&self.workspace, execution, guarded).await;
        self.sandbox.release_containers(&self.workspace);
        self.workspace.destroy().await?;
        self.is_removed = true;
        match executed {
            Ok(executed) => Ok(executed),
            // The code under test may be what brought the container down.
            Err(lost @ SandboxError::Lost) => {
                Ok(Executed { exit_code: 1, output: lost.to_string(), ..Executed::default() })
            }
            Err(error) => {
                Err(RunError::new(ErrorCode::NoAnswer, format!("the check could not run: {error}")))
            }
        }
    }
}

impl Drop for CheckWorkspace {
    fn drop(&mut self) {
        if self.is_removed {
            return;
        }
        self.sandbox.release_containers(&self.workspace);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(destroy_or_warn(self.workspace.clone()));
        }
    }
}

async fn destroy_or_warn(workspace: Workspace) {
    if let Err(error) = workspace.destroy().await {
        tracing::warn!("a check's files are left on disk: {error}");
    }
}
