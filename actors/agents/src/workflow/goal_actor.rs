//! The `GoalActor`. It owns one goal, one task or one advance of a project, and stops when that
//! ends. If the actor dies, its run fails and the run's children are cancelled.

use actix::{Actor, Context, Handler};
use ghostswarm_protocol::{Advance, Goal};

use super::{advance, goal};
use crate::{
    agent::{AlreadyStarted, RunSlot, Start},
    services::Services,
};

pub(crate) struct GoalActor {
    services: Services,
    run: RunSlot,
}

impl GoalActor {
    pub fn new(services: Services) -> Self {
        Self { services, run: RunSlot::default() }
    }
}

impl Actor for GoalActor {
    type Context = Context<Self>;
}

impl Handler<Start<Goal>> for GoalActor {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<Goal>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work: goal }, services) = (start, self.services.clone());
        let work = async move { goal::drive(guard, &services, goal).await };
        self.run.start(work, ctx)
    }
}

impl Handler<Start<Advance>> for GoalActor {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<Advance>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work: advance }, services) = (start, self.services.clone());
        let work = async move {
            guard.drive(async |run| advance::work(run, &services, advance).await).await
        };
        self.run.start(work, ctx)
    }
}
