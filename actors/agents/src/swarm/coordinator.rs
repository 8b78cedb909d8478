//! The `Coordinator` actor. It owns one job's strategy and ends with it. If it dies, the job
//! fails and its workers are cancelled.

use actix::{Actor, Context, Handler};
use ghostswarm_protocol::{
    Check, Event, Files, Job, Output, Role, RunError, RunId, StopReason, StrategyName, Tokens,
    TrialTask, Work,
};
use ghostswarm_runs::{llm::Route, run::Run};

use super::{
    artifacts,
    assignments::NamedAssignment,
    requirements::pool_for,
    result_builder::Outcome,
    strategies::{Decision, Next, StateMachine, auto},
    workspaces,
};
use crate::{
    agent::{AlreadyStarted, RunSlot, Start, Turn, TurnInput, finish_turn, prepare_turn},
    services::Services,
};

/// The tools for testing a hypothesis. Code runs on a worker's own copy of the files.
const HYPOTHESIS_TOOLS: [&str; 3] = ["read_file", "list_files", "execute_code"];

pub(crate) struct Coordinator {
    services: Services,
    run: RunSlot,
}

impl Coordinator {
    pub fn new(services: Services) -> Self {
        Self { services, run: RunSlot::default() }
    }
}

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Handler<Start<Job>> for Coordinator {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<Job>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work: job }, services) = (start, self.services.clone());
        let work = async move {
            let (run, mut workers) = (guard.run().clone(), Vec::new());
            let has_files = job.has_tools() || job.strategy.check().is_some();
            guard.drive(async |run| coordinate(run, job, &services, &mut workers).await).await;
            if has_files {
                workspaces::clear(services, run, workers).await;
            }
        };
        self.run.start(work, ctx)
    }
}

/// Gives a job that will test hypotheses those of `HYPOTHESIS_TOOLS` that are available now.
pub async fn add_default_tools(job: &mut Job, services: &Services) {
    let strategy = match job.strategy.name() {
        StrategyName::Auto => auto::pick(job).0.name(),
        name => name,
    };
    let route = Route { pool: pool_for(false), node: job.node.as_deref() };
    if strategy == StrategyName::Hypothesis && services.models.limits(route).takes_tools {
        services.until_ready().await;
        let is_available = |name: &&str| {
            services
                .tools()
                .find(name)
                .is_some_and(|tool| services.tools().unavailable(&*tool).is_none())
        };
        job.tools = HYPOTHESIS_TOOLS.into_iter().filter(is_available).map(Into::into).collect();
    }
}

async fn coordinate(
    run: &Run,
    mut job: Job,
    services: &Services,
    workers: &mut Vec<RunId>,
) -> Result<Output, RunError> {
    let picked_because = resolve_auto(run, &mut job).await;
    let input = TurnInput::Conversation {
        messages: &job.prompt.messages,
        anonymous: job.anonymous.take(),
        keep_history: run.id().is_root() && !run.is_resumable(),
    };
    let mut turn = Box::pin(prepare_turn(run, services, input)).await?;
    if matches!(job.strategy.name(), StrategyName::Vote | StrategyName::Merge) {
        // In these strategies a worker with tools is shown only the task, and never another
        // worker's result. So a worker that reads outside text need not taint the later ones.
        run.isolate_children();
    }
    restrict_if_anonymous(run, &turn, &mut job).await?;
    let is_kept = run.is_resumable() || job.memory.as_ref().is_some_and(|how| how.keep);
    let (has_tools, trial_task) = (job.has_tools(), trial_task_of(&job).filter(|_| is_kept));
    if has_tools || job.files.as_ref().is_some_and(|files| !files.is_empty()) {
        workspaces::prepare_source(services, run, job.files.take(), job.workspace_of.as_ref())
            .await?;
    }
    let route = Route { pool: pool_for(job.strategy.check().is_some()), node: job.node.as_deref() };
    turn.recall(job.memory.as_ref(), route, &mut job.prompt).await?;
    let window = window(run, job.strategy.name(), route, services).await?;
    let mut machine = StateMachine::new(run.id().clone(), job, window);
    let reason = drive(run, &mut machine, workers).await;
    let Outcome { mut output, authors } = machine.conclude(reason)?;
    output.picked_because = picked_because;
    if machine.job().prompt.sampling.structured() {
        output.output = serde_json::from_str(&output.text).ok();
        output.field_agreement.get_or_insert_default();
    }
    if has_tools {
        output.artifacts = artifacts::collect(services, run, &authors).await?;
    }
    if let Some(trial_task) = trial_task {
        if output.verified == Some(false) {
            let outcome = format!("No answer passed the check. The last was:\n{}", output.answer);
            services.note_failure_case(run, trial_task.task.clone(), outcome);
        }
        services.note_trial_task(run, trial_task);
    }
    finish_turn(turn, &output.text, &[], &[]).await?;
    Ok(Output::Swarm(output))
}

/// Replaces the strategy `auto` with the one that it picks, and returns the reason for the pick.
async fn resolve_auto(run: &Run, job: &mut Job) -> Option<String> {
    if job.strategy.name() != StrategyName::Auto {
        return None;
    }
    let (picked, reason) = auto::pick(job);
    let event = Event::StrategyPicked { strategy: picked.name(), reason: reason.into() };
    job.strategy = picked;
    run.emit_once("picked".into(), event).await;
    Some(reason.to_owned())
}

/// In an anonymous chat, removes the tools that need a user, and has the job start from the
/// conversation's files.
async fn restrict_if_anonymous(run: &Run, turn: &Turn<'_>, job: &mut Job) -> Result<(), RunError> {
    let Some(workspace) = turn.anonymous_workspace() else { return Ok(()) };
    let of_agents = job.strategy.agents_mut().iter_mut().filter_map(|agent| agent.tools.as_mut());
    of_agents.chain([&mut job.tools]).for_each(|tools| turn.remove_withheld(tools));
    if job.has_tools() && job.files.is_none() {
        workspace.prepare().await?;
        job.workspace_of = Some(run.id().clone());
    }
    Ok(())
}

/// Returns the job as a task that sleep could try again, if it has a check and needs no tools,
/// files or history.
fn trial_task_of(job: &Job) -> Option<TrialTask> {
    let is_plain = !job.has_tools()
        && job.files.as_ref().is_none_or(Files::is_empty)
        && !job.prompt.has_images()
        && !job.prompt.sampling.structured();
    let check = Check::clone(job.strategy.check().filter(|_| is_plain)?);
    let (system, task) = match &job.prompt.messages[..] {
        [task] => (None, task),
        [system, task] if system.role == Role::System => (Some(system.content.text().into()), task),
        _ => return None,
    };
    Some(TrialTask { task: task.content.text().into(), system, answer: None, check: Some(check) })
}

/// Returns the models' context window. It is recorded as a step, since a strategy's decisions may
/// depend on it. A vote's decisions do not, so a vote need not wait to learn it.
async fn window(
    run: &Run,
    strategy: StrategyName,
    route: Route<'_>,
    services: &Services,
) -> Result<Option<Tokens>, RunError> {
    if strategy == StrategyName::Vote {
        return Ok(services.models.limits(route).window);
    }
    run.step("window", run.with_deadline(async { Ok(services.models.window(route).await) })).await
}

/// Starts the workers that the strategy requests and passes it each result, until it stops.
async fn drive(run: &Run, machine: &mut StateMachine, workers: &mut Vec<RunId>) -> StopReason {
    let (mut children, mut ended) = (run.children(), 0);
    loop {
        let Decision { events, next } = machine.advance();
        for (index, event) in events.into_iter().enumerate() {
            let path = match index {
                0 => format!("ended/{ended}"),
                _ => format!("ended/{ended}/{index}"),
            };
            run.emit_once(path, event).await;
        }
        let assignments = match next {
            Next::Start(assignments) => assignments,
            Next::Stop(reason) => return reason,
        };
        let spawn =
            |NamedAssignment { name, assignment }| children.spawn(&name, Work::Worker(assignment));
        let started: Vec<_> = assignments.into_iter().map(spawn).collect();
        if !started.is_empty() {
            workers.extend_from_slice(&started);
            let event = Event::WorkersStarted { workers: started, samples: machine.job().samples };
            run.emit_once(format!("started/{}", workers.len()), event).await;
        }
        match children.next().await {
            Ok(end) => {
                ended += 1;
                machine.on_result(end);
            }
            Err(out_of_time) => {
                machine.on_timeout(out_of_time);
                return StopReason::Budget;
            }
        }
    }
}
