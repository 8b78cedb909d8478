//! The `Worker` actor. It runs one assignment at a time, as an agent.
//!
//! A panic fails that assignment alone. The worker then restarts, and rejoins the pool after a
//! pause.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Supervised,
    fut::wrap_future,
};

use super::{
    desks,
    worker_pool::{Command, Seat, WorkerPool},
};
use crate::{
    agent::{Brief, Kit, pursue},
    llm::{PoolName, Route},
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
    seat: Seat,
    pool: Addr<WorkerPool>,
    kit: Kit,
    backoff: Backoff,
}

impl Worker {
    pub fn new(seat: Seat, pool: Addr<WorkerPool>, kit: Kit) -> Self {
        Self { seat, pool, kit, backoff: Backoff::default() }
    }

    fn report_free(&self) {
        self.pool.do_send(Command::Free(self.seat));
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
        let (kit, pool, seat) = (self.kit.clone(), self.pool.clone(), self.seat);
        let work = ticket.drive(async move |run| {
            // A person may take days to answer, so another worker takes this one's place.
            let step_aside = async {
                run.until_parked().await;
                pool.do_send(Command::Replace(seat));
                std::future::pending().await
            };
            tokio::select! {
                output = answer(run, &kit, assignment) => output,
                never = step_aside => never,
            }
        });
        ctx.spawn(wrap_future(work).map(
            |survived, worker: &mut Self, ctx| {
                if survived { worker.report_free() } else { ctx.stop() }
            },
        ));
    }
}

async fn answer(
    run: &Run,
    kit: &Kit,
    Assignment { prompt, node, tools, max_steps }: Assignment,
) -> Result<Output, RunError> {
    let workspace = &desks::desk(kit, run, !tools.is_empty()).await?;
    let route = Route { pool: PoolName::Swarm, node: node.as_deref() };
    let brief = Brief {
        prompt: Arc::unwrap_or_clone(prompt),
        route,
        tools: Some(&tools),
        workspace,
        max_steps,
    };
    let pursued = pursue(run, kit, brief).await;
    if !tools.is_empty() {
        kit.toolbox.sandbox.dismiss(workspace);
    }
    let reply = pursued?.reply;
    let truncated = matches!(reply.finish, Finish::Length | Finish::ContentFilter);
    Ok(Output::Worker(WorkerOutput { text: reply.text, truncated }))
}
