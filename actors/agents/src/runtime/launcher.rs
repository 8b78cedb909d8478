//! Which actor executes each kind of work. `Runs` calls the launcher for every run that it starts.

use std::sync::Arc;

use ghostswarm_protocol::Work;
use ghostswarm_runs::run::Launcher;

use crate::{
    agent::{Agent, Start},
    arbiters::Arbiters,
    batch::Batches,
    circadian::Cycle,
    services::Services,
    swarm::{Assign, Coordinator, Workers},
    workflow::GoalActor,
};

pub(super) fn launcher(
    services: Services,
    arbiters: Arbiters,
    workers: Workers,
    batches: Batches,
    cycle: Cycle,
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
