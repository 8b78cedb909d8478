//! A swarm's workspaces. Each worker has a copy of the job's files, and the files that the winner
//! made become the job's artifacts.

use futures_util::future::join_all;
use ghostswarm_protocol::{ErrorCode, Files, Kind, Owner, RunError, RunId};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Sandbox, Workspace, WorkspaceError, Workspaces},
};
use ghostswarm_store::journal::SavedRun;

use crate::{agent::remove_unstored_attachments, services::Services, tools, tools::CheckWorkspace};

/// The workspace that all workers copy is named like a child run with this name.
const SOURCE: &str = "source";

/// Returns the workspace that the job's workers copy their files from.
pub(crate) fn source_workspace(services: &Services, run: &Run, job: &RunId) -> Workspace {
    services.workspaces.of_run(run.owner(), &job.child(SOURCE))
}

/// Returns the ids of all the workspaces that a job or a worker may have.
pub(crate) fn workspace_ids(run: &RunId) -> [RunId; 3] {
    [run.clone(), run.child(SOURCE), CheckWorkspace::id(run)]
}

/// Fills the workspace that the workers copy. It gets the job's own files, or else a snapshot of
/// the workspace of the run that started the job, or else of the owner's.
pub(super) async fn prepare_source(
    services: &Services,
    job: &Run,
    files: Option<Files>,
    workspace_of: Option<&RunId>,
) -> Result<(), RunError> {
    // Recovery finds a copy through its run, so the run must be on disk first.
    services.store.flush().await;
    let source = source_workspace(services, job, job.id());
    let origin = match workspace_of {
        Some(run) => services.workspaces.of_run(job.owner(), run),
        None => services.workspaces.of_owner(job.owner()),
    };
    let came_with_files = files.as_ref().is_some_and(|files| !files.is_empty());
    let fill = async {
        match files {
            Some(files) => tools::write_request_files(&source, files).await,
            None => Ok(source.fill_from(&origin).await?),
        }
    };
    job.step("files", job.with_deadline(fill)).await?;
    // A job that began while a backup was being taken can be in that backup without its files.
    if came_with_files && job.is_resumed() && source.list().await?.is_empty() {
        let message = "the job's files are not in the data folder; submit it again";
        return Err(RunError::new(ErrorCode::CannotResume, message));
    }
    Ok(())
}

/// Returns a worker's own workspace. Only a worker with tools needs the job's files copied into it.
pub(crate) async fn worker_workspace(
    services: &Services,
    worker: &Run,
    with_files: bool,
) -> Result<Workspace, RunError> {
    let workspace = services.workspaces.of_run(worker.owner(), worker.id());
    if let Some(job) = worker.id().parent().filter(|_| with_files) {
        services.store.flush().await;
        workspace.fill_from(&source_workspace(services, worker, &job)).await?;
    }
    Ok(workspace)
}

/// Removes the idle containers that are kept for a worker's workspaces.
pub(crate) fn release_containers(sandbox: &Sandbox, workspaces: &Workspaces, worker: &Run) {
    for id in [worker.id().clone(), CheckWorkspace::id(worker.id())] {
        sandbox.release_containers(&workspaces.of_run(worker.owner(), &id));
    }
}

/// Removes the workers' copies of the files, once the job has ended and no replay can need them.
pub(super) async fn clear(services: Services, job: Run, workers: Vec<RunId>) {
    if job.until_ended().await {
        remove_copies(&services, job.owner(), job.id(), &workers).await;
    }
}

/// Removes the workers' copies for every swarm, at any depth, in runs that a crash ended.
pub(crate) async fn clear_interrupted(services: Services, mut runs: Vec<SavedRun>) {
    while let Some(SavedRun { run, children, .. }) = runs.pop() {
        if run.kind == Kind::Swarm {
            let workers: Vec<_> = children.keys().cloned().collect();
            remove_copies(&services, &Owner::new(&run.key, run.user.as_deref()), &run.id, &workers)
                .await;
        }
        if run.id.is_root() {
            let owner = Owner::new(&run.key, run.user.as_deref());
            if let Err(error) = remove_unstored_attachments(&services, &owner, &run.id).await {
                tracing::warn!(run = %run.id, "its attachments are left on disk: {error}");
            }
            if let Err(error) = remove_shared_files(&services, &owner, &run.id).await {
                tracing::warn!(run = %run.id, "its copies of shared files are left on disk: {error}");
            }
        }
        runs.extend(children.into_values());
    }
}

/// Removes the links to its key's files that an anonymous turn's workspace holds until the turn
/// ends.
async fn remove_shared_files(
    services: &Services,
    owner: &Owner,
    run: &RunId,
) -> Result<(), WorkspaceError> {
    let workspace = services.workspaces.of_run(owner, run);
    if workspace.list().await?.is_empty() {
        return Ok(());
    }
    tools::remove_unchanged(&workspace, &services.workspaces.of_owner(owner).list().await?).await
}

async fn remove_copies(services: &Services, owner: &Owner, job: &RunId, workers: &[RunId]) {
    let checks =
        workers.iter().map(|worker| CheckWorkspace::remove_leftovers(services, owner, worker));
    let removals = workers.iter().cloned().chain([job.child(SOURCE)]).map(async |run| {
        let copy = services.workspaces.of_run(owner, &run);
        services.sandbox.release_containers(&copy);
        if let Err(error) = copy.destroy().await {
            tracing::warn!(run = %job, "a worker's files are left on disk: {error}");
        }
    });
    tokio::join!(join_all(removals), join_all(checks));
}
