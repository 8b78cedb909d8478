//! The `Coordinator` actor. It owns one job's strategy and ends with it. If it dies, the job
//! fails and its workers are cancelled.

use actix::{Actor, Context, Handler};
use ghostswarm_protocol::{
    Event, Exam, Files, Job, Output, Role, RunError, RunId, StopReason, StrategyName, Tokens, Work,
};
use ghostswarm_runs::{llm::Route, run::Run};

use super::{
    artifacts,
    crew::{Outcome, SwarmState},
    desks,
    strategies::{self, Strategy, auto},
    worker::pool_for,
};
use crate::{
    agent::{AlreadyStarted, RunSlot, Start, Turn, TurnInput, finish_turn, prepare_turn},
    services::Services,
};

/// What it takes to test a cause. Code runs on a worker's own copy of the files.
const INVESTIGATING: [&str; 3] = ["read_file", "list_files", "execute_code"];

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
            let has_files = job.has_tools() || job.check.is_some();
            guard.drive(async |run| coordinate(run, job, &services, &mut workers).await).await;
            if has_files {
                desks::clear(services, run, workers).await;
            }
        };
        self.run.start(work, ctx)
    }
}

/// Gives a job that will test hypotheses those of the tools for it that can work now.
pub async fn equip(job: &mut Job, services: &Services) {
    let strategy =
        if job.strategy == StrategyName::Auto { auto::pick(job).0 } else { job.strategy };
    let route = Route { pool: pool_for(false), node: job.node.as_deref() };
    if strategy == StrategyName::Hypothesis && services.models.limits(route).takes_tools {
        services.until_ready().await;
        let works = |name: &&str| {
            services
                .tools()
                .find(name)
                .is_some_and(|tool| services.tools().unavailable(&*tool).is_none())
        };
        job.tools = INVESTIGATING.into_iter().filter(works).map(Into::into).collect();
    }
}

async fn coordinate(
    run: &Run,
    mut job: Job,
    services: &Services,
    workers: &mut Vec<RunId>,
) -> Result<Output, RunError> {
    let mut picked_because = None;
    if job.strategy == StrategyName::Auto {
        let (strategy, reason) = auto::pick(&job);
        (job.strategy, picked_because) = (strategy, Some(reason.to_owned()));
        run.emit_once("picked".into(), Event::StrategyPicked { strategy, reason: reason.into() })
            .await;
    }
    let input = TurnInput::Conversation {
        messages: &job.prompt.messages,
        anonymous: job.anonymous.take(),
        keep_history: run.id().is_root() && !run.is_resumable(),
    };
    let mut turn = Box::pin(prepare_turn(run, services, input)).await?;
    if matches!(job.strategy, StrategyName::Vote | StrategyName::Merge) {
        // In these strategies a worker with tools is shown only the task.
        run.isolate_children();
    }
    restrict_if_anonymous(run, &turn, &mut job).await?;
    let is_kept = run.is_resumable() || job.memory.as_ref().is_some_and(|how| how.keep);
    let (has_tools, exam) = (job.has_tools(), exam_of(&job).filter(|_| is_kept));
    if has_tools || job.files.as_ref().is_some_and(|files| !files.is_empty()) {
        desks::lay_out(services, run, job.files.take(), job.workspace_of.as_ref()).await?;
    }
    let route = Route { pool: pool_for(job.check.is_some()), node: job.node.as_deref() };
    turn.recall(job.memory.as_ref(), route, &mut job.prompt).await?;
    let window = window(run, job.strategy, route, services).await?;
    let mut crew = SwarmState::new(run.id().clone(), job, window);
    let mut strategy = strategies::start(&mut crew);
    let reason = drive(run, &mut *strategy, &mut crew, workers).await;
    let Outcome { mut output, authors } = strategy.conclude(reason, &crew)?;
    output.picked_because = picked_because;
    if crew.job.prompt.sampling.structured() {
        output.output = serde_json::from_str(&output.text).ok();
        output.field_agreement.get_or_insert_default();
    }
    if has_tools {
        output.artifacts = artifacts::collect(services, run, &authors).await?;
    }
    if let Some(exam) = exam {
        if output.verified == Some(false) {
            let outcome = format!("No answer passed the check. The last was:\n{}", output.answer);
            services.note_setback(run, exam.task.clone(), outcome);
        }
        services.note_exam(run, exam);
    }
    finish_turn(turn, &output.text, &[], &[]).await?;
    Ok(Output::Swarm(output))
}

/// In an anonymous chat, removes the tools that need a user, and has the job start from the
/// conversation's files.
async fn restrict_if_anonymous(run: &Run, turn: &Turn<'_>, job: &mut Job) -> Result<(), RunError> {
    let Some(workspace) = turn.anonymous_workspace() else { return Ok(()) };
    let of_agents = job.agents.iter_mut().filter_map(|agent| agent.tools.as_mut());
    of_agents.chain([&mut job.tools]).for_each(|tools| turn.remove_withheld(tools));
    if job.has_tools() && job.files.is_none() {
        workspace.prepare().await?;
        job.workspace_of = Some(run.id().clone());
    }
    Ok(())
}

/// A checked job that a sleep could set again: one that needs no tools, files or history.
fn exam_of(job: &Job) -> Option<Exam> {
    let is_plain = !job.has_tools()
        && job.files.as_ref().is_none_or(Files::is_empty)
        && !job.prompt.has_images()
        && !job.prompt.sampling.structured();
    let check = job.check.as_deref().filter(|_| is_plain)?.clone();
    let (system, task) = match &job.prompt.messages[..] {
        [task] => (None, task),
        [system, task] if system.role == Role::System => (Some(system.content.text().into()), task),
        _ => return None,
    };
    Some(Exam { task: task.content.text().into(), system, answer: None, check: Some(check) })
}

/// A step, since a strategy may decide by it. A vote does not, and need not wait to learn it.
async fn window(
    run: &Run,
    strategy: StrategyName,
    route: Route<'_>,
    services: &Services,
) -> Result<Option<Tokens>, RunError> {
    if strategy == StrategyName::Vote {
        return Ok(services.models.limits(route).window);
    }
    run.step("window", run.in_time(async { Ok(services.models.window(route).await) })).await
}

/// Starts the workers that the strategy orders, and tells it of each end, until it stops.
async fn drive(
    run: &Run,
    strategy: &mut dyn Strategy,
    crew: &mut SwarmState,
    workers: &mut Vec<RunId>,
) -> StopReason {
    let (mut children, mut ended) = (run.children(), 0);
    loop {
        let stop = strategy.advance(crew);
        for (index, event) in std::mem::take(&mut crew.events).into_iter().enumerate() {
            let path = match index {
                0 => format!("ended/{ended}"),
                _ => format!("ended/{ended}/{index}"),
            };
            run.emit_once(path, event).await;
        }
        if let Some(reason) = stop {
            return reason;
        }
        let spawn = |(name, work): (String, _)| children.spawn(&name, Work::Worker(work));
        let started: Vec<_> = crew.orders.drain(..).map(spawn).collect();
        if !started.is_empty() {
            workers.extend_from_slice(&started);
            let event = Event::WorkersStarted { workers: started, samples: crew.job.samples };
            run.emit_once(format!("started/{}", workers.len()), event).await;
        }
        match children.next().await {
            Ok(end) => {
                ended += 1;
                let worker = end.id.clone();
                let report = crew.receive(end);
                strategy.on_result(&worker, report, crew);
            }
            Err(out_of_time) => {
                crew.run_out_of_time(out_of_time);
                return StopReason::Budget;
            }
        }
    }
}
