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
    agent::{AgentRequest, Conformer, Services, is_cut_off, run_agent},
    tools::Toolbox,
};

/// Workers whose prompts are larger than this take turns, since each makes several copies of its own.
const LARGE_PROMPT_BYTES: usize = 1_000_000;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Assign {
    pub ticket: RunGuard,
    pub assignment: Assignment,
    /// In place of the worker's own, for another server's run.
    pub toolbox: Option<Toolbox>,
    /// How many remote workers were lost while they had it.
    pub losses: u32,
    /// Remote workers whose nodes have failed it.
    pub failed_on: Vec<Arc<str>>,
}

impl Assign {
    pub fn new(ticket: RunGuard, assignment: Assignment) -> Self {
        Self { ticket, assignment, toolbox: None, losses: 0, failed_on: Vec::new() }
    }
}

/// It ends when the pool drops its address.
pub(super) struct Worker {
    seat: Seat,
    pool: Addr<WorkerPool>,
    kit: Services,
    backoff: Backoff,
}

impl Worker {
    pub fn new(seat: Seat, pool: Addr<WorkerPool>, kit: Services) -> Self {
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

    fn handle(&mut self, assign: Assign, ctx: &mut Context<Self>) {
        let Assign { ticket, assignment, toolbox, .. } = assign;
        let (mut kit, pool, seat) = (self.kit.clone(), self.pool.clone(), self.seat);
        kit.toolbox = toolbox.unwrap_or(kit.toolbox);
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

async fn answer(run: &Run, kit: &Services, assignment: Assignment) -> Result<Output, RunError> {
    let Assignment { prompt, node, tools, max_steps, lane, coding, check, verbatim } = assignment;
    let kit = &Services { models: kit.models.in_lane(lane), ..kit.clone() };
    let route = Route { pool: pool_for(coding), node: node.as_deref() };
    let mut prompt = Arc::unwrap_or_clone(prompt);
    let conformer = Conformer::of(run, &kit.models, route, &mut prompt, &tools).await?;
    let (mut reply, steps) = if verbatim {
        (
            run.in_time(Box::pin(kit.models.complete(run, "turn/0", route, &prompt))).await?,
            Vec::new(),
        )
    } else {
        let workspace = &desks::desk(kit, run, !tools.is_empty()).await?;
        let memory = kit.toolbox.has_memory(run.owner());
        let brief =
            AgentRequest { prompt, route, tools: Some(&tools), memory, workspace, max_steps };
        let pursued = run_agent(run, kit, brief).await;
        if !tools.is_empty() {
            kit.toolbox.sandbox.dismiss(workspace);
        }
        pursued.map(|pursued| (pursued.reply, pursued.steps))?
    };
    let invalid = match conformer {
        Some(conformer) => Box::pin(conformer.settle(&mut reply, &steps)).await?,
        None => None,
    };
    let (truncated, check) = (is_cut_off(&reply), check.filter(|_| invalid.is_none()));
    let check =
        match check.and_then(|check| Some((check, check::candidate(&reply.text, truncated)?))) {
            Some((check, candidate)) => {
                Some(run.in_time(Box::pin(check::run(run, kit, &check, candidate))).await?)
            }
            None => None,
        };
    Ok(Output::Worker(WorkerOutput { text: reply.text, truncated, check, invalid }))
}
