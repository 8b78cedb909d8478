//! The `Pursuer` actor. It owns one goal, task or advance, and ends with it. If it dies, that run
//! fails and its children are cancelled.

use actix::{Actor, ArbiterHandle, Context};

use super::{advance, claim, goal};
use crate::{
    agent::Kit,
    lifespan::Lifespan,
    protocol::{Advance, Goal},
    run::Ticket,
};

pub(crate) struct Pursuer {
    _life: Lifespan,
}

impl Actor for Pursuer {
    type Context = Context<Self>;
}

impl Pursuer {
    pub fn goal(ticket: Ticket, goal: Goal, kit: Kit, arbiter: &ArbiterHandle) {
        Self::launch(arbiter, async move || {
            let (run, is_checked, has_own) =
                (ticket.run().clone(), goal.check.is_some(), goal.files.is_some());
            ticket.drive(async |run| goal::attempt(run, &kit, goal).await).await;
            if has_own {
                kit.toolbox.sandbox.dismiss(&kit.toolbox.workspaces.of_run(run.owner(), run.id()));
            }
            if is_checked {
                claim::clear_bench(&run, &kit.toolbox).await;
            }
        });
    }

    pub fn advance(ticket: Ticket, advance: Advance, kit: Kit, arbiter: &ArbiterHandle) {
        Self::launch(arbiter, async move || {
            ticket.drive(async |run| advance::work(run, &kit, advance).await).await;
        });
    }

    fn launch(arbiter: &ArbiterHandle, work: impl AsyncFnOnce() + Send + 'static) {
        Self::start_in_arbiter(arbiter, |ctx| Self { _life: Lifespan::of(work(), ctx) });
    }
}
