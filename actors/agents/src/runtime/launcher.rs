//! Which actor executes each kind of work. `Runs` calls the launcher for every run that it starts.

use std::sync::Arc;

use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, RunError, Work};
use ghostswarm_runs::run::{Launcher, Run};
use ghostswarm_store::{erase, runs};

use crate::{
    agent::{Agent, Start},
    arbiters::Arbiters,
    batch::Batches,
    circadian::CircadianCycle,
    fit::Fitter,
    services::Services,
    swarm::{Assign, Coordinator, Workers, workspace_ids},
    workflow::GoalActor,
};

pub(super) fn launcher(
    services: Services,
    arbiters: Arbiters,
    workers: Workers,
    batches: Batches,
    cycle: CircadianCycle,
) -> Launcher {
    let launch = launch_by_kind(services.clone(), arbiters, workers, batches, cycle);
    Arc::new(move |mut guard, work| {
        let Some(start_over) = guard.take_start_over() else { return launch(guard, work) };
        let (services, launch) = (services.clone(), launch.clone());
        actix::spawn(async move {
            // The files go before the rows, because a deletion finds a run's files through its row.
            match remove_files_of_descendants(&services, guard.run()).await {
                Ok(()) => {
                    services.store.queue(move |db| start_over.write(db));
                    launch(guard, work);
                }
                Err(error) => {
                    let (id, why) = (guard.run().id().clone(), RunError::cancelled());
                    services
                        .store
                        .queue(move |db| runs::end_unfinished_tree(db, &id, Utc::now(), &why));
                    guard.refuse(error);
                }
            }
        });
    })
}

/// Removes the workspaces of all runs below a run that starts over. The new attempt's children may
/// get the same ids, and must not find the old files.
async fn remove_files_of_descendants(services: &Services, run: &Run) -> Result<(), RunError> {
    let id = run.id().clone();
    let descendants = services.store.read(move |db| erase::descendants(db, &id)).await?;
    for id in descendants.iter().flat_map(workspace_ids) {
        let workspace = services.workspaces.of_run(run.owner(), &id);
        services.sandbox.release_containers(&workspace);
        workspace.destroy().await.map_err(|error| {
            let message = format!("the files of the run's last attempt cannot be removed: {error}");
            RunError::new(ErrorCode::StorageFailed, message)
        })?;
    }
    Ok(())
}

fn launch_by_kind(
    services: Services,
    arbiters: Arbiters,
    workers: Workers,
    batches: Batches,
    cycle: CircadianCycle,
) -> Launcher {
    Arc::new(move |guard, work| {
        let agent = || Agent::new(services.clone());
        let coordinator = || Coordinator::new(services.clone());
        let goal_actor = || GoalActor::new(services.clone());
        match work {
            // An agent starts on the calling arbiter, so that its tokens reach the client's
            // connection without changing threads.
            Work::Chat(work) => Start { guard, work }.send_to(agent()),
            Work::Tool(work) => Start { guard, work }.send_to(agent()),
            Work::Swarm(work) => Start { guard, work }.send_on(arbiters.next(), coordinator()),
            Work::Goal(work) => Start { guard, work }.send_on(arbiters.next(), goal_actor()),
            Work::Project(work) => Start { guard, work }.send_on(arbiters.next(), goal_actor()),
            Work::Fit(work) => {
                Start { guard, work }.send_on(arbiters.next(), Fitter::new(services.store.clone()))
            }
            Work::Worker(assignment) => workers.assign(Assign::new(guard, assignment)),
            Work::Sleep(sleep) => cycle.launch(guard, sleep, arbiters.next()),
            Work::Batch(batch) => batches.launch(guard, batch),
        }
    })
}
