//! A swarm's workspaces. Each worker has a copy of the job's files, and what the winner made
//! becomes the job's artifacts.

use futures_util::future::join_all;
use ghostswarm_protocol::{ErrorCode, Files, Kind, Owner, RunError, RunId};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Sandbox, Workspace, WorkspaceError, Workspaces},
};
use ghostswarm_store::journal::Saved;

use crate::{services::Services, tools, tools::CheckWorkspace};

/// Names the workspace that all workers copy, as if it were a child's.
const SOURCE: &str = "source";

pub(crate) fn source(services: &Services, run: &Run, job: &RunId) -> Workspace {
    services.workspaces.of_run(run.owner(), &job.child(SOURCE))
}

/// The names of all the workspaces that a job or a worker may have.
pub(crate) fn holders_of(run: &RunId) -> [RunId; 3] {
    [run.clone(), run.child(SOURCE), CheckWorkspace::id(run)]
}

/// Fixes what the workers start from: the job's own files, or as they are now those of the run
/// that started it, or the owner's.
pub(super) async fn lay_out(
    services: &Services,
    job: &Run,
    files: Option<Files>,
    workspace_of: Option<&RunId>,
) -> Result<(), RunError> {
    // After a crash a copy is found through its run, so that must be on disk first.
    services.store.flush().await;
    let source = source(services, job, job.id());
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
    job.step("files", job.in_time(fill)).await?;
    // A backup can hold a job that began while it was taken, and miss its files.
    if came_with_files && job.is_resumed() && source.list().await?.is_empty() {
        let message = "the job's files are not in the data folder; submit it again";
        return Err(RunError::new(ErrorCode::CannotResume, message));
    }
    Ok(())
}

/// A worker's own workspace. Only one that has tools needs the files in it.
pub(crate) async fn desk(
    services: &Services,
    worker: &Run,
    with_files: bool,
) -> Result<Workspace, RunError> {
    let desk = services.workspaces.of_run(worker.owner(), worker.id());
    if let Some(job) = worker.id().parent().filter(|_| with_files) {
        services.store.flush().await;
        desk.fill_from(&source(services, worker, &job)).await?;
    }
    Ok(desk)
}

/// Removes the containers that wait for a worker's workspaces.
pub(crate) fn dismiss(sandbox: &Sandbox, workspaces: &Workspaces, worker: &Run) {
    for holder in [worker.id().clone(), CheckWorkspace::id(worker.id())] {
        sandbox.dismiss(&workspaces.of_run(worker.owner(), &holder));
    }
}

/// Removes the copies, once the job has ended and no replay can need them.
pub(super) async fn clear(services: Services, job: Run, workers: Vec<RunId>) {
    if job.until_ended().await {
        remove_copies(&services, job.owner(), job.id(), &workers).await;
    }
}

/// The same for swarms that a crash ended, at any depth.
pub(crate) async fn clear_interrupted(services: Services, mut runs: Vec<Saved>) {
    while let Some(Saved { run, children, .. }) = runs.pop() {
        if run.kind == Kind::Swarm {
            let workers: Vec<_> = children.keys().cloned().collect();
            remove_copies(&services, &Owner::new(&run.key, run.user.as_deref()), &run.id, &workers)
                .await;
        }
        if run.id.is_root() {
            let owner = Owner::new(&run.key, run.user.as_deref());
            if let Err(error) = remove_shared_files(&services, &owner, &run.id).await {
                tracing::warn!(run = %run.id, "its copies of shared files are left on disk: {error}");
            }
        }
        runs.extend(children.into_values());
    }
}

/// An anonymous turn's workspace has links to its key's files until the turn ends.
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
        services.sandbox.dismiss(&copy);
        if let Err(error) = copy.destroy().await {
            tracing::warn!(run = %job, "a worker's files are left on disk: {error}");
        }
    });
    tokio::join!(join_all(removals), join_all(checks));
}
