//! The `Worker` actor. It runs one assignment at a time, as an agent.
//!
//! A panic fails that assignment alone. The worker then restarts, and rejoins the pool after a
//! pause.

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Supervised,
    fut::wrap_future,
};

use super::worker_pool::{Command, WorkerPool};
use crate::{
    agent::pursue,
    llm::{Models, PoolName, Route},
    protocol::{Assignment, Finish, Output, RunError, WorkerOutput},
    run::{Run, Ticket},
    supervise::Backoff,
};

#[derive(Message)]
#[rtype("()")]
pub(super) struct Assign {
    pub ticket: Ticket,
    pub assignment: Assignment,
}

/// It ends when the pool drops its address.
pub(super) struct Worker {
    number: u64,
    pool: Addr<WorkerPool>,
    models: Models,
    backoff: Backoff,
}

impl Worker {
    pub fn new(number: u64, pool: Addr<WorkerPool>, models: Models) -> Self {
        Self { number, pool, models, backoff: Backoff::default() }
    }

    fn report_free(&self) {
        self.pool.do_send(Command::Free(self.number));
    }
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Supervised for Worker {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.backoff.pause(ctx);
        ctx.spawn(actix::fut::ready(()).map(|(), worker: &mut Self, _| worker.report_free()));
    }
}

impl Handler<Assign> for Worker {
    type Result = ();

    fn handle(&mut self, Assign { ticket, assignment }: Assign, ctx: &mut Context<Self>) {
        let models = self.models.clone();
        let work = ticket.drive(async move |run| answer(run, &models, &assignment).await);
        ctx.spawn(wrap_future(work).map(
            |survived, worker: &mut Self, ctx| {
                if survived { worker.report_free() } else { ctx.stop() }
            },
        ));
    }
}

async fn answer(run: &Run, models: &Models, assignment: &Assignment) -> Result<Output, RunError> {
    let route = Route { pool: PoolName::Swarm, node: assignment.node.as_deref() };
    let reply = pursue(run, models, route, &assignment.prompt).await?;
    let truncated = matches!(reply.finish, Finish::Length | Finish::ContentFilter);
    Ok(Output::Worker(WorkerOutput { text: reply.text, truncated }))
}
