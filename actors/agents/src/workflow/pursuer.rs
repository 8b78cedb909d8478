//! The `GoalActor` actor. It owns one goal, task or advance, and ends with it. If it dies, that run
//! fails and its children are cancelled.

use actix::{Actor, ArbiterHandle, Context};
use ghostswarm_protocol::{Advance, Goal};
use ghostswarm_runs::{lifespan::Lifespan, run::RunGuard};

use super::{advance, goal};
use crate::agent::Services;

pub(crate) struct GoalActor {
    _life: Lifespan,
}

impl Actor for GoalActor {
    type Context = Context<Self>;
}

impl GoalActor {
    pub fn goal(ticket: RunGuard, goal: Goal, kit: Services, arbiter: &ArbiterHandle) {
        Self::launch(arbiter, async move || goal::drive(ticket, &kit, goal).await);
    }

    pub fn advance(ticket: RunGuard, advance: Advance, kit: Services, arbiter: &ArbiterHandle) {
        Self::launch(arbiter, async move || {
            ticket.drive(async |run| advance::work(run, &kit, advance).await).await;
        });
    }

    fn launch(arbiter: &ArbiterHandle, work: impl AsyncFnOnce() + Send + 'static) {
        Self::start_in_arbiter(arbiter, |ctx| Self { _life: Lifespan::of(work(), ctx) });
    }
}
