//! The `Worker` actor. It runs one assignment at a time, as an agent.
//!
//! A panic fails that assignment alone. The worker then restarts, and rejoins the pool after a
//! pause.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient,
    Supervised, fut::wrap_future,
};
use ghostswarm_protocol::{
    Assignment, COPIES_BYTES, CascadeStep, Output, Prompt, ProposedCalls, RunError, WorkerOutput,
};
use ghostswarm_runs::{llm::Route, run::Run, supervise::Backoff};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{assign::Assign, check, requirements::pool_for, workspaces};
use crate::{
    agent::{AgentRequest, FormatEnforcer, is_cut_off, run_agent},
    services::Services,
};

/// Workers whose prompts are larger than this share a memory limit, since each makes several copies
/// of its prompt.
const LARGE_PROMPT_BYTES: usize = 1_000_000;

/// The index of a worker's arbiter, and the worker's number.
pub(super) type WorkerId = (usize, usize);

/// What a worker tells its pool.
#[derive(Message)]
#[rtype("()")]
pub(super) enum WorkerStatus {
    Idle(WorkerId),
    /// The worker leaves the pool, which replaces it. It stops when its assignment ends.
    Leaving(WorkerId),
}

/// A worker stops when the pool drops its address.
pub(super) struct Worker {
    id: WorkerId,
    pool: Recipient<WorkerStatus>,
    services: Services,
    backoff: Backoff,
}

impl Worker {
    pub fn new(id: WorkerId, pool: Recipient<WorkerStatus>, services: Services) -> Self {
        Self { id, pool, services, backoff: Backoff::default() }
    }

    fn report_idle(&self) {
        self.pool.do_send(WorkerStatus::Idle(self.id));
    }
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Supervised for Worker {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.backoff.pause(ctx);
        ctx.spawn(actix::fut::ready(()).map(|(), worker: &mut Self, _| worker.report_idle()));
    }
}

impl Handler<Assign> for Worker {
    type Result = ();

    fn handle(&mut self, assign: Assign, ctx: &mut Context<Self>) {
        let Assign { guard, assignment, services, .. } = assign;
        let (pool, id) = (self.pool.clone(), self.id);
        let services = services.unwrap_or_else(|| self.services.clone());
        let work = guard.drive(async move |run| {
            let permit =
                run.with_deadline(async { Ok(reserve_memory(&assignment.prompt).await) }).await?;
            // A run that waits for a person or for child runs gives up its place in the pool. A
            // person may take days to answer, and the children need workers themselves.
            let leave_pool = async {
                run.until_slot_released().await;
                drop(permit);
                pool.do_send(WorkerStatus::Leaving(id));
                std::future::pending().await
            };
            tokio::select! {
                output = answer(run, &services, assignment) => output,
                never = leave_pool => never,
            }
        });
        ctx.spawn(wrap_future(work).map(
            |survived, worker: &mut Self, ctx| {
                if survived { worker.report_idle() } else { ctx.stop() }
            },
        ));
    }
}

/// Waits until the large prompts that this process's workers hold leave room for this one.
async fn reserve_memory(prompt: &Prompt) -> Option<SemaphorePermit<'static>> {
    static MEMORY: Semaphore = Semaphore::const_new(COPIES_BYTES);
    let bytes = Some(prompt.footprint()).filter(|bytes| *bytes > LARGE_PROMPT_BYTES)?;
    MEMORY.acquire_many(bytes.min(COPIES_BYTES) as u32).await.ok()
}

async fn answer(
    run: &Run,
    services: &Services,
    assignment: Assignment,
) -> Result<Output, RunError> {
    let Assignment { prompt, node, model, tools, max_steps, model_index, coding, check, verbatim } =
        assignment;
    if let (Some(node), Some(fitted)) = (&node, &model) {
        // The config may have changed since the job or its batch was accepted.
        let nodes = Box::pin(services.models.served()).await;
        let served = nodes.iter().find(|it| *it.node == **node).and_then(|it| it.model.as_ref());
        served.map_or(Ok(()), |served| CascadeStep::check_model(node, fitted, served))?;
    }
    let services = &services.with_model_index(model_index);
    let route = Route { pool: pool_for(coding), node: node.as_deref() };
    let mut prompt = Arc::unwrap_or_clone(prompt);
    let enforcer = FormatEnforcer::of(run, &services.models, route, &mut prompt, &tools).await?;
    let (mut reply, steps) = if verbatim {
        (
            run.with_deadline(Box::pin(services.models.complete(run, "turn/0", route, &prompt)))
                .await?,
            Vec::new(),
        )
    } else {
        let workspace = &workspaces::worker_workspace(services, run, !tools.is_empty()).await?;
        let memory = services.has_memory(run.owner());
        let request =
            AgentRequest { prompt, route, tools: Some(&tools), memory, workspace, max_steps };
        let result = run_agent(run, services, request).await;
        if !tools.is_empty() {
            services.sandbox.release_containers(workspace);
        }
        result.map(|result| (result.reply, result.steps))?
    };
    let refusal = reply.refusal.take().filter(|_| reply.text.trim().is_empty());
    let node = reply.node.take();
    // A call that was cut short must not be run.
    if !reply.tool_calls.is_empty() && !is_cut_off(&reply) {
        let calls = ProposedCalls {
            tool_calls: reply.tool_calls,
            provider_data: reply.provider_data,
            steps,
        };
        let (text, logprob, calls) = (reply.text, reply.logprob, Some(Box::new(calls)));
        return Ok(Output::Worker(WorkerOutput {
            text,
            node,
            logprob,
            calls,
            ..WorkerOutput::default()
        }));
    }
    let invalid = match enforcer {
        Some(_) if refusal.is_some() => {
            refusal.as_ref().map(|why| format!("the model refused: {why}"))
        }
        Some(enforcer) => Box::pin(enforcer.enforce(&mut reply, &steps)).await?,
        None => None,
    };
    let (truncated, check) = (is_cut_off(&reply), check.filter(|_| invalid.is_none()));
    let check =
        match check.and_then(|check| Some((check, check::candidate(&reply.text, truncated)?))) {
            Some((check, candidate)) => Some(
                run.with_deadline(Box::pin(check::run(run, services, &check, candidate))).await?,
            ),
            None => None,
        };
    Ok(Output::Worker(WorkerOutput {
        refused: refusal.is_some(),
        text: refusal.unwrap_or(reply.text),
        truncated,
        check,
        invalid,
        node,
        logprob: reply.logprob,
        calls: None,
    }))
}
