//! One call in one container: files in, code run, files out.

use ghostswarm_protocol::ports::ContainerEngine;

use super::{
    Executed, Execution, SandboxError, SandboxSettings, Unsaved, Workspace,
    container::Container,
    execution::{KILLED, join_output},
    link::{Ending, Link, LinkError, Order, PATIENCE, Ready},
    transfer::{self, TransferError},
    workspace::MAX_PATH_BYTES,
};

pub(super) struct Call<'a> {
    pub engine: &'a dyn ContainerEngine,
    pub settings: &'a SandboxSettings,
    pub workspace: &'a Workspace,
    pub execution: &'a Execution,
    pub guarded: &'a [String],
}

pub(super) struct Finished {
    pub executed: Executed,
    /// The container is sound, and holds nothing that the workspace lacks.
    pub reusable: bool,
}

impl Call<'_> {
    /// Runs none of the code, so after a failure another container can be tried.
    pub async fn prepare(&self, container: &mut Container) -> Result<(), TransferError> {
        transfer::send(self.workspace, container, self.settings.workspace_bytes).await?;
        let Execution { language, code, .. } = self.execution;
        container.link.order(&Order::Load { language: *language, code }).await?;
        container.link.answer::<Ready>(PATIENCE).await?;
        Ok(())
    }

    pub async fn run(&self, container: &mut Container) -> Result<Finished, SandboxError> {
        let mut executed = match self.watch(&mut container.link).await {
            Ok(executed) => executed,
            Err(error) => return self.without_ending(container, &error).await,
        };
        match transfer::receive(self.workspace, container).await {
            Ok(saved) => {
                (executed.changed, executed.deleted) = (saved.changed, saved.deleted);
                executed.unsaved = saved.unsaved;
            }
            Err(error) => executed.unsaved = all_unsaved(&error),
        }
        // Files in `/tmp` may be what filled its memory.
        let reusable = executed.unsaved.is_empty() && !executed.out_of_memory;
        Ok(Finished { executed, reusable })
    }

    async fn watch(&self, link: &mut Link) -> Result<Executed, LinkError> {
        let SandboxSettings { timeout, output_bytes, .. } = *self.settings;
        let timeout = self.execution.timeout.map_or(timeout, |asked| asked.min(timeout));
        link.order(&Order::Run {
            language: self.execution.language,
            seconds: timeout.as_secs_f64(),
            output_bytes,
            longest_path: MAX_PATH_BYTES,
            guarded: self.guarded,
        })
        .await?;
        let ending: Ending = link.answer(timeout.saturating_add(PATIENCE)).await?;
        if ending.head.saturating_add(ending.tail) > output_bytes {
            return Err(LinkError::Garbled);
        }
        let (head, tail) = (link.bytes(ending.head).await?, link.bytes(ending.tail).await?);
        let (output, truncated) = join_output(&head, &tail, ending.total);
        Ok(Executed {
            output,
            truncated,
            exit_code: ending.exit_code.unwrap_or(KILLED),
            timed_out: ending.exit_code.is_none(),
            out_of_memory: ending.out_of_memory,
            out_of_processes: ending.out_of_processes,
            altered: ending.altered,
            ..Default::default()
        })
    }

    /// The runner itself fell to a limit, or the container is gone.
    async fn without_ending(
        &self,
        container: &Container,
        error: &LinkError,
    ) -> Result<Finished, SandboxError> {
        let timed_out = matches!(error, LinkError::Silent);
        let out_of_memory = matches!(error, LinkError::Closed)
            && self.engine.ran_out_of_memory(&container.name).await == Ok(true);
        if !timed_out && !out_of_memory {
            return Err(SandboxError::Lost);
        }
        let unsaved = all_unsaved(error);
        let executed =
            Executed { exit_code: KILLED, timed_out, out_of_memory, unsaved, ..Default::default() };
        Ok(Finished { executed, reusable: false })
    }
}

fn all_unsaved(reason: &impl ToString) -> Vec<Unsaved> {
    vec![Unsaved { path: ".".into(), reason: reason.to_string() }]
}
