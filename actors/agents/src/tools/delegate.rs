//! `delegate_to_swarm`. The swarm is a child run, so the caller's budget and cancel cover it.

use ghostswarm_protocol::{
    Artifact, Job, Message, Output, Pace, Prompt, Role, RunId, StrategyName, SwarmOutput,
    ToolResult, Work, to_json,
};
use ghostswarm_runs::run::Run;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Context, Failure, Typed, delegate_agent::DelegateToAgent, is_named};

/// Starts the name of every delegated swarm, by which its depth is told.
const NAME_PREFIX: &str = "swarm-";
/// A delegated swarm's workers may delegate once more.
const DEEPEST: usize = 2;
const USUAL_SAMPLES: u32 = 12;
const MOST_SAMPLES: u32 = 40;
const SHOWN_VOTES: usize = 5;

/// Hand a hard or many-sided task to a swarm of workers, who vote, debate or split it. It costs
/// many calls.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DelegateToSwarm {
    /// All that the workers need: they do not see this conversation
    task: String,
    strategy: Option<Choice>,
    /// The most answers to draw
    samples: Option<u32>,
    /// For merge: one worker does each
    parts: Option<Vec<String>>,
    /// Names of your tools that the workers may use
    tools: Option<Vec<String>>,
}

// `verify` is left out, since its check would run code that no tool's approval covers.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Choice {
    Auto,
    Vote,
    Merge,
    Debate,
    Tree,
    Hypothesis,
}

impl Typed for DelegateToSwarm {
    const NAME: &str = "delegate_to_swarm";
    /// After a crash the call is made again, and picks up the same swarm.
    const ACCESS: Access = Access::Reads;
    const COMMON: bool = false;

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let (id, swarm) = delegate(context, self.job(context).await?).await?;
        let mut output = format!(
            "{}\n\n[Strategy {}, {} samples, stopped as {}.",
            swarm.text.trim(),
            swarm.strategy.as_str(),
            swarm.samples_used,
            to_json(&swarm.stop_reason),
        );
        for vote in swarm.votes.iter().take(SHOWN_VOTES) {
            output += &format!(
                "\nVotes for {}: {}",
                ghostswarm_protocol::excerpt(&vote.answer, 80),
                vote.count
            );
        }
        Ok(ToolResult::text(output + &made(&swarm) + "]")
            .with("run_id", id)
            .with("answer", swarm.answer)
            .with("strategy", swarm.strategy))
    }
}

impl DelegateToSwarm {
    async fn job(self, context: &Context<'_>) -> Result<Job, Failure> {
        let Context { run, toolbox, only, .. } = context;
        let job = child_job(context, self.task)?;
        let parts = self.parts.unwrap_or_default();
        let samples = self.samples.unwrap_or(USUAL_SAMPLES);
        if !(1..=MOST_SAMPLES).contains(&samples) || parts.len() > MOST_SAMPLES as usize {
            return Err(Failure(format!("`samples` and `parts` may be from 1 to {MOST_SAMPLES}")));
        }
        let mut tools = self.tools.or(only.map(<[_]>::to_vec)).unwrap_or_default();
        if !run.is_resumed() {
            toolbox.check(&tools, context.memory.then(|| run.owner())).await?;
        }
        let is_callers = |name: &&String| {
            let tool = toolbox.find(name);
            only.is_none_or(|only| {
                only.contains(name) || tool.is_some_and(|tool| is_named(&*tool, only))
            })
        };
        if let Some(name) = tools.iter().find(|name| !is_callers(name)) {
            return Err(Failure(format!("you may not use `{name}`, so neither may the workers")));
        }
        if !context.memory
            && toolbox.all().any(|tool| {
                is_named(&*tool, &tools) && ghostswarm_memory::is_tool(tool.spec().name())
            })
        {
            return Err(Failure(
                "you may not use the tools of memory, so neither may the workers".into(),
            ));
        }
        tools.retain(|name| !would_nest_too_deep(run, name));
        let job = Job {
            strategy: match self.strategy.unwrap_or(Choice::Auto) {
                Choice::Auto => StrategyName::Auto,
                Choice::Vote => StrategyName::Vote,
                Choice::Merge => StrategyName::Merge,
                Choice::Debate => StrategyName::Debate,
                Choice::Tree => StrategyName::Tree,
                Choice::Hypothesis => StrategyName::Hypothesis,
            },
            samples,
            tools,
            parts,
            ..job
        };
        job.validate()?;
        Ok(job)
    }
}

/// How many delegations deep a job that this run starts would be.
fn depth_below(run: &Run) -> usize {
    1 + run.id().as_str().split('.').filter(|name| name.starts_with(NAME_PREFIX)).count()
}

/// Whether that is too deep for the job's workers to have this tool.
pub(super) fn would_nest_too_deep(run: &Run, tool: &str) -> bool {
    depth_below(run) >= DEEPEST && [DelegateToSwarm::NAME, DelegateToAgent::NAME].contains(&tool)
}

/// A job on the caller's node and files, without tools.
pub(super) fn child_job(context: &Context<'_>, task: String) -> Result<Job, Failure> {
    let Context { run, toolbox, workspace, node, .. } = context;
    if depth_below(run) > DEEPEST {
        return Err(Failure("swarms may not nest any deeper; do the task yourself".into()));
    }
    if task.trim().is_empty() {
        return Err(Failure("`task` is empty".into()));
    }
    Ok(Job {
        prompt: Prompt::of(vec![Message::new(Role::User, task)]),
        pace: Some(Pace::Thrifty),
        node: node.map(Into::into),
        workspace_of: workspace.holder().cloned(),
        max_steps: toolbox.settings().max_steps,
        ..Job::default()
    })
}

/// Runs the job as a child, and waits for it.
pub(super) async fn delegate(
    Context { run, path, workspace, .. }: &Context<'_>,
    job: Job,
) -> Result<(RunId, SwarmOutput), Failure> {
    workspace.prepare().await?;
    let mut children = run.children();
    let name = format!("{NAME_PREFIX}{}", path.replace(['/', '.'], "-"));
    let id = children.spawn(&name, Work::Swarm(job));
    run.park();
    match children.next().await?.result? {
        Output::Swarm(swarm) => Ok((id, swarm)),
        _ => Err(Failure("the swarm gave another kind of result".into())),
    }
}

/// A line for each of its files.
pub(super) fn made(swarm: &SwarmOutput) -> String {
    let line = |Artifact { path, url, .. }: &Artifact| {
        format!("\nIt made {path}, which the user can get at {url}")
    };
    swarm.artifacts.iter().map(line).collect()
}
