//! The workspace in which a check runs. It is thrown away afterwards, with its container.

use ghostswarm_protocol::{ErrorCode, RunError, RunId};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Executed, Execution, Sandbox, SandboxError, Workspace},
};

use crate::tools::Toolbox;

/// Names a run's scratch workspace, as if it were a child's. A run has one check at a time.
pub(crate) fn scratch_of(run: &RunId) -> RunId {
    run.child("check")
}

/// Dropping it removes the files too, so a cancelled check leaves nothing.
pub(crate) struct Scratch {
    pub workspace: Workspace,
    sandbox: Sandbox,
    is_removed: bool,
}

impl Scratch {
    /// An empty one, whatever a crash has left there.
    pub async fn new(run: &Run, toolbox: &Toolbox) -> Result<Self, RunError> {
        toolbox.settled().await;
        let workspace = toolbox.workspaces.of_run(run.owner(), &scratch_of(run.id()));
        workspace.destroy().await?;
        Ok(Self { workspace, sandbox: toolbox.sandbox.clone(), is_removed: false })
    }

    /// Runs the code, and says if it alters one of the `guarded` files. An error means that the
    /// code could not run, and not that it is at fault.
    pub async fn execute(
        mut self,
        execution: Execution,
        guarded: &[String],
    ) -> Result<Executed, RunError> {
        let executed = self.sandbox.execute_guarding(&self.workspace, execution, guarded).await;
        self.sandbox.dismiss(&self.workspace);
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

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_removed {
            return;
        }
        self.sandbox.dismiss(&self.workspace);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let workspace = self.workspace.clone();
            runtime.spawn(async move {
                if let Err(error) = workspace.destroy().await {
                    tracing::warn!("a check's files are left on disk: {error}");
                }
            });
        }
    }
}
