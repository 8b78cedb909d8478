//! A swarm's workspaces. Each worker has a copy of the job's files, and what the winner made
//! becomes the job's artifacts.

use futures_util::future::join_all;

use crate::{
    agent::{Kit, OUTPUTS_FOLDER},
    protocol::{Artifact, Files, Kind, Owner, RunError, RunId},
    run::Run,
    sandbox::{Workspace, WorkspaceError},
    store::journal::Saved,
    tools::{self, Place, Toolbox},
};

/// Names the workspace that all workers copy, as if it were a child's.
const SOURCE: &str = "source";

fn source(toolbox: &Toolbox, run: &Run, job: &RunId) -> Workspace {
    toolbox.workspaces.of_run(run.owner(), &job.child(SOURCE))
}

/// Fixes what the workers start from: the job's own files, or the owner's as they are now.
pub(super) async fn lay_out(
    Kit { toolbox, store, .. }: &Kit,
    job: &Run,
    files: Option<Files>,
) -> Result<(), RunError> {
    // After a crash a copy is found through its run, so that must be on disk first.
    store.flush().await;
    let source = source(toolbox, job, job.id());
    let fill = async {
        match files {
            Some(files) => tools::stock(&source, files).await,
            None => Ok(source.fill_from(&toolbox.workspaces.of_owner(job.owner())).await?),
        }
    };
    job.step("files", job.in_time(fill)).await
}

/// A worker's own workspace. Only one that has tools needs the files in it.
pub(super) async fn desk(
    Kit { toolbox, store, .. }: &Kit,
    worker: &Run,
    with_files: bool,
) -> Result<Workspace, RunError> {
    let desk = toolbox.workspaces.of_run(worker.owner(), worker.id());
    if let Some(job) = worker.id().parent().filter(|_| with_files) {
        store.flush().await;
        desk.fill_from(&source(toolbox, worker, &job)).await?;
    }
    Ok(desk)
}

/// Copies what the winner made to the job's own workspace.
pub(super) async fn collect(
    toolbox: &Toolbox,
    job: &Run,
    winner: &RunId,
) -> Result<Vec<Artifact>, WorkspaceError> {
    let [from, to] = [winner, job.id()].map(|run| toolbox.workspaces.of_run(job.owner(), run));
    let mut made = from.made().await?;
    made.retain(|file| !file.path.starts_with(OUTPUTS_FOLDER));
    let mut files = Vec::new();
    for file in &made {
        files.push((file.path.clone(), from.read(&file.path).await?));
    }
    to.write_all(files).await?;
    Ok(tools::artifacts(job, Place::RunsOwn, made))
}

/// Removes the copies, once the job has ended and no replay can need them.
pub(super) async fn clear(toolbox: Toolbox, job: Run, workers: Vec<RunId>) {
    job.until_ended().await;
    remove_copies(&toolbox, job.owner(), job.id(), &workers).await;
}

/// The same for swarms that a crash ended.
pub(crate) async fn clear_interrupted(toolbox: Toolbox, runs: Vec<Saved>) {
    for Saved { run, children, .. } in
        runs.into_iter().filter(|saved| saved.run.kind == Kind::Swarm)
    {
        let workers: Vec<_> = children.into_keys().collect();
        remove_copies(&toolbox, &Owner::new(&run.key, run.user.as_deref()), &run.id, &workers)
            .await;
    }
}

async fn remove_copies(toolbox: &Toolbox, owner: &Owner, job: &RunId, workers: &[RunId]) {
    let source = job.child(SOURCE);
    let removals = workers.iter().chain([&source]).map(async |run| {
        let copy = toolbox.workspaces.of_run(owner, run);
        toolbox.sandbox.dismiss(&copy);
        if let Err(error) = copy.destroy().await {
            tracing::warn!(run = %job, "a worker's files are left on disk: {error}");
        }
    });
    join_all(removals).await;
}
