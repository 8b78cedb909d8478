//! `delegate_to_swarm`. The swarm is a child run, so the caller's budget and cancel cover it.

use ghostswarm_protocol::{
    Artifact, Job, Message, Output, Prompt, Role, RunId, StrategyFields, StrategyName, SwarmOutput,
    ToolResult, Work, to_json,
};
use ghostswarm_runs::run::Run;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    is_named,
};

pub(super) const DELEGATE_TO_AGENT: &str = "delegate_to_agent";
/// The name of every delegated swarm starts with this, so that a run's id shows how deep it is
/// nested.
const NAME_PREFIX: &str = "swarm-";
/// A delegated swarm's workers may delegate once more.
const MAX_DEPTH: usize = 2;
const DEFAULT_SAMPLES: u32 = 12;
const MAX_SAMPLES: u32 = 40;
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
    Best,
    Synthesize,
}

impl Typed for DelegateToSwarm {
    const NAME: &str = "delegate_to_swarm";
    /// After a crash the call is made again, and picks up the same swarm.
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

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
        Ok(ToolResult::text(output + &artifact_lines(&swarm) + "]")
            .with("run_id", id)
            .with("answer", swarm.answer)
            .with("strategy", swarm.strategy))
    }
}

impl DelegateToSwarm {
    async fn job(self, context: &Context<'_>) -> Result<Job, Failure> {
        let Context { run, tools: registry, only, .. } = context;
        let job = child_job(context, self.task)?;
        let parts = self.parts.unwrap_or_default();
        let samples = self.samples.unwrap_or(DEFAULT_SAMPLES);
        if !(1..=MAX_SAMPLES).contains(&samples) || parts.len() > MAX_SAMPLES as usize {
            return Err(Failure(format!("`samples` and `parts` may be from 1 to {MAX_SAMPLES}")));
        }
        let mut tools = self.tools.or(only.map(<[_]>::to_vec)).unwrap_or_default();
        if !run.is_resumed() {
            registry.require_available(&tools, context.memory.then(|| run.owner())).await?;
        }
        let is_callers = |name: &&String| {
            let tool = registry.find(name);
            only.is_none_or(|only| {
                only.contains(name) || tool.is_some_and(|tool| is_named(&*tool, only))
            })
        };
        if let Some(name) = tools.iter().find(|name| !is_callers(name)) {
            return Err(Failure(format!("you may not use `{name}`, so neither may the workers")));
        }
        if !context.memory
            && registry
                .all()
                .into_iter()
                .any(|tool| is_named(&*tool, &tools) && tool.spec().uses_memory())
        {
            return Err(Failure(
                "you may not use the tools of memory, so neither may the workers".into(),
            ));
        }
        tools.retain(|name| !would_nest_too_deep(run, name));
        let strategy = match self.strategy.unwrap_or(Choice::Auto) {
            Choice::Auto => StrategyName::Auto,
            Choice::Vote => StrategyName::Vote,
            Choice::Merge => StrategyName::Merge,
            Choice::Debate => StrategyName::Debate,
            Choice::Tree => StrategyName::Tree,
            Choice::Hypothesis => StrategyName::Hypothesis,
            Choice::Best => StrategyName::Best,
            Choice::Synthesize => StrategyName::Synthesize,
        };
        let fields = StrategyFields { strategy, parts, ..StrategyFields::default() };
        let strategy = fields.parse(samples, job.prompt.sampling.structured())?;
        Ok(Job { strategy, samples, tools, ..job })
    }
}

/// How many delegations deep a job that this run starts would be.
fn depth_below(run: &Run) -> usize {
    1 + run.id().as_str().split('.').filter(|name| name.starts_with(NAME_PREFIX)).count()
}

/// Whether a job that this run starts is nested too deep for its workers to have this tool.
pub(super) fn would_nest_too_deep(run: &Run, tool: &str) -> bool {
    depth_below(run) >= MAX_DEPTH && [DelegateToSwarm::NAME, DELEGATE_TO_AGENT].contains(&tool)
}

/// Builds a job that uses the caller's node and files, and has no tools.
pub(super) fn child_job(context: &Context<'_>, task: String) -> Result<Job, Failure> {
    let Context { run, services, workspace, node, .. } = context;
    if depth_below(run) > MAX_DEPTH {
        return Err(Failure("swarms may not nest any deeper; do the task yourself".into()));
    }
    if task.trim().is_empty() {
        return Err(Failure("`task` is empty".into()));
    }
    Ok(Job {
        prompt: Prompt::of(vec![Message::new(Role::User, task)]),

        node: node.map(Into::into),
        workspace_of: workspace.holder().cloned(),
        max_steps: services.tool_settings().max_steps,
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
    run.release_worker_slot();
    match children.next().await?.result? {
        Output::Swarm(swarm) => {
            run.note_files(Some(&id), swarm.artifacts.iter().map(|artifact| &artifact.path));
            Ok((id, swarm))
        }
        _ => Err(Failure("the swarm gave another kind of result".into())),
    }
}

/// Returns one line of text for each file that the swarm made.
pub(super) fn artifact_lines(swarm: &SwarmOutput) -> String {
    let line = |Artifact { path, url, .. }: &Artifact| {
        format!("\nIt made {path}, which the user can get at {url}")
    };
    swarm.artifacts.iter().map(line).collect()
}
