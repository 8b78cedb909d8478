//! The `Coordinator` actor. It owns one job's strategy and ends with it. If it dies, the job
//! fails and its workers are cancelled.

use std::mem::take;

use actix::{Actor, Context, Handler};
use ghostswarm_protocol::{
    Check, Event, Files, Job, Output, ProposedCalls, Reply, Role, RunError, RunId, StopReason,
    StrategyName, ToolCall, TrialTask, Work,
};
use ghostswarm_runs::{llm::Route, run::Run};

use super::{
    artifacts,
    assignments::NamedAssignment,
    reply_stream::ReplyStream,
    requirements::pool_for,
    result_builder::Outcome,
    rulings::RulingExchange,
    state::Environment,
    strategies::{Decision, Next, StateMachine},
    worker_result::WorkerResult,
    workspaces,
};
use crate::{
    agent::{
        AlreadyStarted, Attachments, Recipient, RunSlot, Start, Turn, TurnInput,
        add_project_to_prompt,
        client_tools::{self, CallKeys},
        finish_turn, prepare_turn,
    },
    services::Services,
};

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

async fn coordinate(
    run: &Run,
    mut job: Job,
    services: &Services,
    workers: &mut Vec<RunId>,
) -> Result<Output, RunError> {
    let is_chat = run.id().is_root() && !run.is_resumable();
    let input = TurnInput::Conversation {
        messages: &job.prompt.messages,
        anonymous: job.anonymous.clone(),
        keep_history: is_chat,
    };
    let mut turn = Box::pin(prepare_turn(run, services, input)).await?;
    let (anonymous, messages) = (job.anonymous.as_ref(), &mut job.prompt.messages);
    let call_keys =
        client_tools::restore(&services.store, run.owner(), anonymous, messages).await?;
    restrict_if_anonymous(run, &turn, &mut job).await?;
    let project = match is_chat && job.files.is_none() && job.anonymous.is_none() {
        true => services.projects.active(run.owner()).await?,
        false => None,
    };
    job.workspace_of = project.as_deref().map(RunId::from).or(job.workspace_of);
    let mut attachments = read_attachments(run, services, &turn, &mut job).await?;
    let is_kept = run.is_resumable() || job.memory.as_ref().is_some_and(|how| how.keep);
    let (has_tools, trial_task) = (job.has_tools(), trial_task_of(&job).filter(|_| is_kept));
    if has_tools || job.files.as_ref().is_some_and(|files| !files.is_empty()) {
        workspaces::prepare_source(services, run, job.files.take(), job.workspace_of.as_ref())
            .await?;
    }
    let route = Route { pool: pool_for(job.strategy.check().is_some()), node: job.node.as_deref() };
    turn.recall(job.memory.as_ref(), route, &mut job.prompt).await?;
    attachments.replace_files(&mut job.prompt);
    if let Some(id) = &project {
        Box::pin(add_project_to_prompt(run, id, &services.projects, &mut job.prompt)).await?;
    }
    let environment = environment(run, job.strategy.name(), route, services).await?;
    let mut machine = StateMachine::new(run.id().clone(), job, environment);
    if are_workers_independent(machine.job().strategy.name()) {
        // A worker that reads outside text then need not taint the later ones.
        run.isolate_children();
    }
    let mut stream = ReplyStream::new(run);
    let reason = drive(run, &mut machine, &mut stream, workers).await;
    let Outcome { mut output, authors } = machine.conclude(reason)?;
    stream.finish(&output.text, machine.last_error()).await?;
    if let Some(winner) = authors.first().and_then(|author| machine.proposal_of(author)) {
        save_calls(run, services, winner, &mut output.tool_calls, &call_keys);
    } else if machine.job().prompt.sampling.structured() {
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
    attachments.finish().await?;
    finish_turn(turn, &output.text, &output.tool_calls, &[]).await?;
    Ok(Output::Swarm(output))
}

/// Reads the attached files, and saves them in the workspace that the workers' copies start from.
async fn read_attachments(
    run: &Run,
    services: &Services,
    turn: &Turn<'_>,
    job: &mut Job,
) -> Result<Attachments, RunError> {
    let workspace = &match (&job.files, turn.anonymous_workspace()) {
        (Some(_), _) if job.has_tools() => workspaces::source_workspace(services, run, run.id()),
        (_, Some(workspace)) => workspace.clone(),
        (_, None) => services.workspaces.of_owner(run.owner()),
    };
    let route = Route { pool: pool_for(job.strategy.check().is_some()), node: job.node.as_deref() };
    let recipient = Recipient { run, services, route, workspace, tools: Some(&job.tools) };
    Attachments::read(recipient, &mut job.prompt).await
}

/// Whether a worker with tools is shown only the task, and never another worker's result. `Auto`
/// stands for the strategies that it picks by the first replies.
fn are_workers_independent(strategy: StrategyName) -> bool {
    use StrategyName::{Auto, Best, Cascade, Merge, Synthesize, Vote};
    matches!(strategy, Vote | Merge | Best | Synthesize | Cascade | Auto)
}

/// Keeps for the next turn what the client will not send back with the winning calls.
fn save_calls(
    run: &Run,
    services: &Services,
    winner: &WorkerResult,
    tool_calls: &mut Vec<ToolCall>,
    call_keys: &CallKeys,
) {
    let ProposedCalls { provider_data, steps, .. } = *winner.calls.clone().unwrap_or_default();
    let node = winner.node.clone();
    let mut reply = Reply { tool_calls: take(tool_calls), provider_data, node, ..Reply::default() };
    client_tools::save(&services.store, run, &mut reply, steps, call_keys);
    *tool_calls = reply.tool_calls;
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

/// Returns what the strategy may know besides its job. That is recorded as a step, since its
/// decisions may depend on it. A vote's decisions do not, so a vote need not wait to learn it.
async fn environment(
    run: &Run,
    strategy: StrategyName,
    route: Route<'_>,
    services: &Services,
) -> Result<Environment, RunError> {
    let known = |window| Environment {
        window,
        models: services.models.model_count(route) as u32,
        is_streaming: run.is_streaming(),
    };
    if matches!(strategy, StrategyName::Vote | StrategyName::Cascade) {
        return Ok(known(services.models.limits(route).window));
    }
    let learn = async { Ok(known(services.models.window(route).await)) };
    run.step("environment", run.with_deadline(learn)).await
}

/// Starts the workers that the strategy requests and passes it each result, until it stops.
async fn drive(
    run: &Run,
    machine: &mut StateMachine,
    stream: &mut ReplyStream<'_>,
    workers: &mut Vec<RunId>,
) -> StopReason {
    let (mut children, mut ended) = (run.children(), 0);
    let mut batch = RulingExchange::new(run, machine.rulings());
    loop {
        let mut decision = machine.advance();
        while batch.exchange(run, machine.rulings()).await {
            decision = machine.advance_again(decision);
        }
        let Decision { events, next } = decision;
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
        let spawn = |NamedAssignment { name, assignment, is_streamed }| {
            let work = Work::Worker(assignment);
            match is_streamed {
                true => children.spawn_as(&name, work, stream.writer(&machine.job().prompt)),
                false => children.spawn(&name, work),
            }
        };
        let started: Vec<_> = assignments.into_iter().map(spawn).collect();
        if !started.is_empty() {
            workers.extend_from_slice(&started);
            let event = Event::WorkersStarted { workers: started, samples: machine.job().samples };
            run.emit_once(format!("started/{}", workers.len()), event).await;
        }
        let end = loop {
            tokio::select! {
                biased;
                Some(delta) = stream.next() => stream.forward(delta).await,
                end = children.next() => break end,
            }
        };
        match end {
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
