//! Which actor executes each kind of work. `Runs` calls the launcher for every run that it starts.

use std::sync::Arc;

use futures_util::future::join_all;
use ghostswarm_protocol::{Owner, RunId, Work};
use ghostswarm_runs::run::Launcher;

use crate::{
    agent::{Agent, Start},
    arbiters::Arbiters,
    batch::Batches,
    circadian::CircadianCycle,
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
        let discarded = guard.take_discarded();
        if discarded.is_empty() {
            return launch(guard, work);
        }
        // The new attempt's children may get the same ids, so the old files must be gone first.
        let (services, launch) = (services.clone(), launch.clone());
        actix::spawn(async move {
            let owner = guard.run().owner().clone();
            join_all(discarded.iter().map(|run| remove_workspaces(&services, &owner, run))).await;
            launch(guard, work);
        });
    })
}

/// Removes the workspaces of a run that was discarded when its ancestor started its work again.
async fn remove_workspaces(services: &Services, owner: &Owner, run: &RunId) {
    for id in workspace_ids(run) {
        let workspace = services.workspaces.of_run(owner, &id);
        services.sandbox.release_containers(&workspace);
        if let Err(error) = workspace.destroy().await {
            tracing::warn!(%run, "a discarded run's files are left on disk: {error}");
        }
    }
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
            Work::Worker(assignment) => workers.assign(Assign::new(guard, assignment)),
            Work::Sleep(sleep) => cycle.launch(guard, sleep, arbiters.next()),
            Work::Batch(batch) => batches.launch(guard, batch),
        }
    })
}
