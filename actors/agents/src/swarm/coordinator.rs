//! The `Coordinator` actor. It owns one job's strategy and ends with it. If it dies, the job
//! fails and its workers are cancelled.

use actix::{Actor, ArbiterHandle, Context};
use chrono::Utc;
use ghostswarm_protocol::{
    Anonymous, Event, Exam, Files, Job, Message, Output, Role, RunError, RunId, StopReason,
    StrategyName, Tokens, Work,
};
use ghostswarm_runs::{
    lifespan::Lifespan,
    llm::Route,
    run::{Run, RunGuard},
};
use ghostswarm_store::{messages, messages::Chain};

use super::{
    artifacts,
    crew::{Outcome, SwarmState},
    desks,
    strategies::{self, Strategy, auto},
    worker::pool_for,
};
use crate::{
    agent::{AnonymousTurn, Services, TaintedTurn},
    tools::Toolbox,
};

/// What it takes to test a cause. Code runs on a worker's own copy of the files.
const INVESTIGATING: [&str; 3] = ["read_file", "list_files", "execute_code"];

pub(crate) struct Coordinator {
    _life: Lifespan,
}

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Coordinator {
    pub fn launch(ticket: RunGuard, job: Job, kit: Services, arbiter: &ArbiterHandle) {
        Self::start_in_arbiter(arbiter, |ctx| {
            let work = async move {
                let (run, mut workers) = (ticket.run().clone(), Vec::new());
                let has_files = job.has_tools() || job.check.is_some();
                ticket.drive(async |run| coordinate(run, job, &kit, &mut workers).await).await;
                if has_files {
                    desks::clear(kit.toolbox, run, workers).await;
                }
            };
            Self { _life: Lifespan::of(work, ctx) }
        });
    }
}

/// Gives a job that will test hypotheses those of the tools for it that can work now.
pub async fn equip(job: &mut Job, toolbox: &Toolbox) {
    let strategy =
        if job.strategy == StrategyName::Auto { auto::pick(job).0 } else { job.strategy };
    let route = Route { pool: pool_for(false), node: job.node.as_deref() };
    if strategy == StrategyName::Hypothesis && toolbox.models.limits(route).takes_tools {
        toolbox.settled().await;
        let works = |name: &&str| {
            toolbox.find(name).is_some_and(|tool| toolbox.unavailable(&*tool).is_none())
        };
        job.tools = INVESTIGATING.into_iter().filter(works).map(Into::into).collect();
    }
}

async fn coordinate(
    run: &Run,
    mut job: Job,
    kit: &Services,
    workers: &mut Vec<RunId>,
) -> Result<Output, RunError> {
    let mut picked_because = None;
    if job.strategy == StrategyName::Auto {
        let (strategy, reason) = auto::pick(&job);
        (job.strategy, picked_because) = (strategy, Some(reason.to_owned()));
        run.emit_once("picked".into(), Event::StrategyPicked { strategy, reason: reason.into() })
            .await;
    }
    let tainted_turn = Box::pin(TaintedTurn::begin(run, kit, &job.prompt.messages)).await?;
    if matches!(job.strategy, StrategyName::Vote | StrategyName::Merge) {
        // Their workers with tools are shown only the task.
        run.isolate_children();
    }
    let is_chat = run.id().is_root() && !run.is_resumable();
    let conversation = is_chat.then(|| Chain::of(run.owner(), &job.prompt.messages));
    let anonymous = match job.anonymous.take() {
        Some(chat) => Some(Box::pin(begin_anonymous(run, kit, chat, &mut job)).await?),
        None => None,
    };
    let is_kept = run.is_resumable() || job.memory.as_ref().is_some_and(|how| how.keep);
    let (has_tools, exam) = (job.has_tools(), exam_of(&job).filter(|_| is_kept));
    if has_tools || job.files.as_ref().is_some_and(|files| !files.is_empty()) {
        desks::lay_out(kit, run, job.files.take(), job.workspace_of.as_ref()).await?;
    }
    let route = Route { pool: pool_for(job.check.is_some()), node: job.node.as_deref() };
    let turn = match &job.memory {
        Some(how) => {
            Some(Box::pin(kit.toolbox.memory.begin_turn(run, how, route, &mut job.prompt)).await?)
        }
        None => None,
    };
    let window = window(run, job.strategy, route, kit).await?;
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
        output.artifacts = artifacts::collect(&kit.toolbox, run, &authors).await?;
    }
    if let Some(exam) = exam {
        if output.verified == Some(false) {
            let outcome = format!("No answer passed the check. The last was:\n{}", output.answer);
            kit.toolbox.note_setback(run, exam.task.clone(), outcome);
        }
        kit.toolbox.note_exam(run, exam);
    }
    tainted_turn.end(&output.text, &[]);
    if let Some(turn) = turn {
        turn.end(Some(&output.text), &[]);
    }
    let answer = Message::new(Role::Assistant, &output.text);
    if let Some(turn) = anonymous {
        Box::pin(turn.end(&answer)).await?;
    }
    if let Some(mut conversation) = conversation.filter(|_| run.is_stored()) {
        conversation.push(&answer);
        let id = run.id().clone();
        kit.store.queue(move |db| messages::keep(db, &id, &conversation, Utc::now()));
    }
    Ok(Output::Swarm(output))
}

/// Takes from the job the tools that need a user, and has it start from the conversation's files.
async fn begin_anonymous<'a>(
    run: &'a Run,
    kit: &'a Services,
    chat: Anonymous,
    job: &mut Job,
) -> Result<AnonymousTurn<'a>, RunError> {
    let turn = AnonymousTurn::begin(run, kit, chat, &job.prompt.messages).await?;
    let of_agents = job.agents.iter_mut().filter_map(|agent| agent.tools.as_mut());
    for tools in of_agents.chain([&mut job.tools]) {
        tools.retain(|name| !kit.toolbox.withholds(run, name));
    }
    if job.has_tools() && job.files.is_none() {
        turn.workspace.prepare().await?;
        job.workspace_of = Some(run.id().clone());
    }
    Ok(turn)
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
    kit: &Services,
) -> Result<Option<Tokens>, RunError> {
    if strategy == StrategyName::Vote {
        return Ok(kit.models.limits(route).window);
    }
    run.step("window", run.in_time(async { Ok(kit.models.window(route).await) })).await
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
