//! Think, act, observe.

use chrono::Utc;
use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{ErrorCode, Finish, Kind, Message, Prompt, Reply, RunError};
use ghostswarm_runs::{
    llm::{Models, PoolName, Route},
    run::Run,
    sandbox::Workspace,
};
use ghostswarm_store::Store;

use super::{
    context::{Context, Summarising, is_empty},
    hands::ToolExecutor,
    steer::{LoopPolicy, Step, UntilAnswered},
};
use crate::tools::{Signal, Toolbox};

/// What every agent works with.
#[derive(Clone)]
pub(crate) struct Services {
    pub models: Models,
    pub toolbox: Toolbox,
    pub store: Store,
    pub summarising: Summarising,
}

/// What one agent is asked to do.
pub(crate) struct AgentRequest<'a> {
    pub prompt: Prompt,
    pub route: Route<'a>,
    /// The tools that it may use. `None` is all of them.
    pub tools: Option<&'a [String]>,
    /// False keeps the tools of memory from it.
    pub memory: bool,
    pub workspace: &'a Workspace,
    pub max_steps: u32,
}

pub(crate) struct AgentResult {
    /// Any calls in it are of the client's tools.
    pub reply: Reply,
    /// The calls of our own tools that came before, and their results.
    pub steps: Vec<Message>,
    /// The files that they changed.
    pub changed: Vec<String>,
    pub deeds: Vec<ToolCallRecord>,
}

/// Works until the model answers, or calls one of the client's tools.
pub(crate) async fn run_agent(
    run: &Run,
    kit: &Services,
    brief: AgentRequest<'_>,
) -> Result<AgentResult, RunError> {
    run_agent_with(run, kit, brief, &mut UntilAnswered).await
}

/// Works until `steer` says that it is over.
pub(crate) async fn run_agent_with(
    run: &Run,
    kit: &Services,
    mut brief: AgentRequest<'_>,
    steer: &mut impl LoopPolicy,
) -> Result<AgentResult, RunError> {
    run.in_time(Box::pin(async {
        if brief.prompt.has_images() && !kit.models.sees(brief.route) {
            brief.route.pool = PoolName::Vision;
        }
        // A worker has a copy of the files to itself. Other agents share theirs.
        let watched = if run.kind() == Kind::Worker || brief.workspace.is_watched() {
            brief.workspace.clone()
        } else {
            brief.workspace.watched(Utc::now())
        };
        let mut hands = ToolExecutor::offer(run, kit, &mut brief, steer, watched.clone()).await;
        let unwatched = brief.workspace.unwatched();
        let mut context = Context::new(run, kit, brief.route, &unwatched, brief.prompt);
        let mut has_acted = false;
        for turn in 0..brief.max_steps {
            let path = format!("turn/{turn}");
            let mut reply = match context.complete(&path).await {
                // A small budget buys a plain answer, rather than none for the sake of tools that nobody named.
                Err(error)
                    if turn == 0
                        && brief.tools.is_none()
                        && error.code == ErrorCode::BudgetExceeded
                        && hands.withdraw(&mut context.prompt) =>
                {
                    Box::pin(context.complete(&path)).await?
                }
                reply => reply?,
            };
            // A replay follows its record, even where that went on after an empty reply.
            let went_on = run.has_reached(&format!("turn/{}", turn + 1))
                && !run.has_reached(&format!("{path}/again"));
            if is_empty(&reply) && !went_on {
                reply = Box::pin(context.complete_again(&path)).await?;
            }
            steer.read(turn, &mut reply);
            let (theirs, ours): (Vec<_>, Vec<_>) =
                reply.tool_calls.drain(..).partition(|call| context.is_clients(call));
            let (acted, deeds, changed) =
                (!ours.is_empty(), hands.deeds.len(), hands.changed.len());
            if acted {
                if !std::mem::replace(&mut has_acted, true) && !run.is_tainted() {
                    // Only now, so that a turn without calls does not pay for the search.
                    let texts = context.prompt.messages.iter().map(|it| it.content.text());
                    texts.for_each(|text| run.allow_urls(&text));
                }
                let cut_short = reply.finish == Finish::Length;
                let exchange = Box::pin(hands.act(&path, &reply, ours, cut_short)).await?;
                context.push(exchange, hands.take_found());
            }
            reply.tool_calls = theirs;
            let plans = hands.signals.iter().any(|(_, it)| matches!(it, Signal::Replan(_)));
            let step = Step {
                path: &path,
                reply: &reply,
                acted,
                signals: std::mem::take(&mut hands.signals),
                deeds: &hands.deeds[deeds..],
                changed: &hands.changed[changed..],
                prompt: &mut context.prompt,
            };
            if steer.is_over(step).await? {
                return Ok(AgentResult {
                    reply,
                    steps: context.into_steps(),
                    changed: hands.changed,
                    deeds: hands.deeds,
                });
            }
            if plans {
                // What its own tasks wrote is no conflict.
                watched.catch_up();
            }
        }
        Err(RunError::new(
            ErrorCode::MaxSteps,
            format!("the agent had no answer after {} steps (`agent.max_steps`)", brief.max_steps),
        ))
    }))
    .await
}
