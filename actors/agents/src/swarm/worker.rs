//! The `Worker` actor. It runs one assignment at a time, as an agent.
//!
//! A panic fails that assignment alone. The worker then restarts, and rejoins the pool after a
//! pause.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Supervised,
    fut::wrap_future,
};
use ghostswarm_protocol::{Assignment, COPIES_BYTES, Output, Prompt, RunError, WorkerOutput};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::{Run, RunGuard},
    supervise::Backoff,
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    check, desks,
    worker_pool::{Command, Seat, WorkerPool},
};
use crate::{
    agent::{AgentRequest, FormatEnforcer, is_cut_off, run_agent},
    services::Services,
};

/// Workers whose prompts are larger than this take turns, since each makes several copies of its own.
const LARGE_PROMPT_BYTES: usize = 1_000_000;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Assign {
    pub ticket: RunGuard,
    pub assignment: Assignment,
    /// In place of the worker's own, for another server's run.
    pub services: Option<Services>,
    /// How many remote workers were lost while they had it.
    pub losses: u32,
    /// Remote workers whose nodes have failed it.
    pub failed_on: Vec<Arc<str>>,
}

impl Assign {
    pub fn new(ticket: RunGuard, assignment: Assignment) -> Self {
        Self { ticket, assignment, services: None, losses: 0, failed_on: Vec::new() }
    }
}

/// It ends when the pool drops its address.
pub(super) struct Worker {
    seat: Seat,
    pool: Addr<WorkerPool>,
    services: Services,
    backoff: Backoff,
}

impl Worker {
    pub fn new(seat: Seat, pool: Addr<WorkerPool>, services: Services) -> Self {
        Self { seat, pool, services, backoff: Backoff::default() }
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

    fn handle(&mut self, assign: Assign, ctx: &mut Context<Self>) {
        let Assign { ticket, assignment, services, .. } = assign;
        let (pool, seat) = (self.pool.clone(), self.seat);
        let services = services.unwrap_or_else(|| self.services.clone());
        let work = ticket.drive(async move |run| {
            let turn = run.in_time(async { Ok(take_turn(&assignment.prompt).await) }).await?;
            // A person may take days to answer, and children need workers themselves, so another
            // worker takes this one's place.
            let step_aside = async {
                run.until_parked().await;
                drop(turn);
                pool.do_send(Command::Replace(seat));
                std::future::pending().await
            };
            tokio::select! {
                output = answer(run, &services, assignment) => output,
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

/// Waits until the large prompts that this process's workers hold leave room for this one.
async fn take_turn(prompt: &Prompt) -> Option<SemaphorePermit<'static>> {
    static ROOM: Semaphore = Semaphore::const_new(COPIES_BYTES);
    let bytes = Some(prompt.footprint()).filter(|bytes| *bytes > LARGE_PROMPT_BYTES)?;
    ROOM.acquire_many(bytes.min(COPIES_BYTES) as u32).await.ok()
}

/// The pool that serves a job's workers.
pub(crate) fn pool_for(has_check: bool) -> PoolName {
    if has_check { PoolName::Coding } else { PoolName::Swarm }
}

async fn answer(
    run: &Run,
    services: &Services,
    assignment: Assignment,
) -> Result<Output, RunError> {
    let Assignment { prompt, node, tools, max_steps, lane, coding, check, verbatim } = assignment;
    let services = &services.in_lane(lane);
    let route = Route { pool: pool_for(coding), node: node.as_deref() };
    let mut prompt = Arc::unwrap_or_clone(prompt);
    let enforcer = FormatEnforcer::of(run, &services.models, route, &mut prompt, &tools).await?;
    let (mut reply, steps) = if verbatim {
        (
            run.in_time(Box::pin(services.models.complete(run, "turn/0", route, &prompt))).await?,
            Vec::new(),
        )
    } else {
        let workspace = &desks::desk(services, run, !tools.is_empty()).await?;
        let memory = services.has_memory(run.owner());
        let request =
            AgentRequest { prompt, route, tools: Some(&tools), memory, workspace, max_steps };
        let result = run_agent(run, services, request).await;
        if !tools.is_empty() {
            services.sandbox.dismiss(workspace);
        }
        result.map(|result| (result.reply, result.steps))?
    };
    let invalid = match enforcer {
        Some(enforcer) => Box::pin(enforcer.enforce(&mut reply, &steps)).await?,
        None => None,
    };
    let (truncated, check) = (is_cut_off(&reply), check.filter(|_| invalid.is_none()));
    let check =
        match check.and_then(|check| Some((check, check::candidate(&reply.text, truncated)?))) {
            Some((check, candidate)) => {
                Some(run.in_time(Box::pin(check::run(run, services, &check, candidate))).await?)
            }
            None => None,
        };
    Ok(Output::Worker(WorkerOutput { text: reply.text, truncated, check, invalid }))
}
