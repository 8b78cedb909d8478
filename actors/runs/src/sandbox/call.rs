//! One execution in one container: it copies files in, runs the code, and copies the changes out.

use ghostswarm_protocol::ports::ContainerEngine;

use super::{
    Executed, Execution, SandboxError, SandboxSettings, Unsaved, Workspace,
    connection::{Connection, ConnectionError, IO_TIMEOUT, Ready, Request, RunResponse},
    container::Container,
    execution::{KILLED, join_output},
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
    /// Whether the container still works, and holds no file that the workspace lacks.
    pub reusable: bool,
}

impl Call<'_> {
    /// Sends the files and the code. Nothing runs yet, so after a failure another container can be
    /// tried.
    pub async fn prepare(&self, container: &mut Container) -> Result<(), TransferError> {
        transfer::send(self.workspace, container, self.settings.workspace_bytes).await?;
        let Execution { language, code, .. } = self.execution;
        container.connection.request(&Request::Load { language: *language, code }).await?;
        container.connection.read_response::<Ready>(IO_TIMEOUT).await?;
        Ok(())
    }

    pub async fn run(&self, container: &mut Container) -> Result<Finished, SandboxError> {
        let mut executed = match self.watch(&mut container.connection).await {
            Ok(executed) => executed,
            Err(error) => return self.without_response(container, &error).await,
        };
        match transfer::receive(self.workspace, container).await {
            Ok(saved) => {
                (executed.changed, executed.deleted) = (saved.changed, saved.deleted);
                executed.unsaved = saved.unsaved;
            }
            Err(error) => executed.unsaved = all_unsaved(&error),
        }
        // A container that ran out of memory is not reused, because files in `/tmp` may be the
        // cause.
        let reusable = executed.unsaved.is_empty() && !executed.out_of_memory;
        Ok(Finished { executed, reusable })
    }

    async fn watch(&self, connection: &mut Connection) -> Result<Executed, ConnectionError> {
        let SandboxSettings { timeout, output_bytes, .. } = *self.settings;
        let timeout = self.execution.timeout.map_or(timeout, |asked| asked.min(timeout));
        connection
            .request(&Request::Run {
                language: self.execution.language,
                seconds: timeout.as_secs_f64(),
                output_bytes,
                longest_path: MAX_PATH_BYTES,
                guarded: self.guarded,
            })
            .await?;
        let response: RunResponse =
            connection.read_response(timeout.saturating_add(IO_TIMEOUT)).await?;
        if response.head.saturating_add(response.tail) > output_bytes {
            return Err(ConnectionError::Malformed);
        }
        let (head, tail) =
            (connection.bytes(response.head).await?, connection.bytes(response.tail).await?);
        let (output, truncated) = join_output(&head, &tail, response.total);
        Ok(Executed {
            output,
            truncated,
            exit_code: response.exit_code.unwrap_or(KILLED),
            timed_out: response.exit_code.is_none(),
            out_of_memory: response.out_of_memory,
            out_of_processes: response.out_of_processes,
            altered: response.altered,
            ..Default::default()
        })
    }

    /// Handles a runner that sent no result, because it hit a limit itself or its container is
    /// gone.
    async fn without_response(
        &self,
        container: &Container,
        error: &ConnectionError,
    ) -> Result<Finished, SandboxError> {
        let timed_out = matches!(error, ConnectionError::TimedOut);
        let out_of_memory = matches!(error, ConnectionError::Closed)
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
