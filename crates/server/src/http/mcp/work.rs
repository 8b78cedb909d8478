//! The MCP tools that start runs, wait for them and cancel them.

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use ghostswarm_protocol::{
    Budget, Check, Files, GoalCheck, RunId, RunView, Status, StrategyName, TextFiles, Usd, Work,
};
use ghostswarm_runs::run::{Followed, NewRun, SubmitOptions};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::tool::{CallContext, Effect, McpTool, Outcome};
use crate::http::{
    body,
    error::ApiError,
    goals::GoalRequest,
    jobs::{JobRequest, Member},
    runs,
};

/// The default wait is below the 60 s after which most clients time out.
const DEFAULT_WAIT_SECONDS: u32 = 45;
const MAX_WAIT_SECONDS: u32 = 3600;
/// Progress is repeated this often, because some clients keep waiting only while it arrives.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Put one task to a swarm of model workers, and get their joint answer with its votes and its
/// cost. It is worth its tokens where one attempt is often wrong, or where a command can check the
/// answer. The workers see nothing of this conversation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskSwarm {
    /// The whole task, with all that is needed to do it
    task: String,
    /// vote (the default) for one short answer; verify for code, with check_command; merge for a
    /// broad task; debate for a judgement; tree for a chain of steps; hypothesis for why something
    /// fails; best for the best of several written drafts; synthesize for one reply written from
    /// several drafts; auto to let the server pick
    #[schemars(with = "Option<String>", extend("enum" = StrategyName::selectable()))]
    strategy: Option<StrategyName>,
    /// The most answers to draw. A vote stops sooner once it is decided
    #[serde(default, deserialize_with = "body::count")]
    samples: Option<u32>,
    /// For merge: one worker does each. Without them, the task is split
    parts: Option<Vec<String>>,
    /// A team, in which each gets the whole task: names of agents in the server's config
    agents: Option<Vec<String>>,
    /// Names of the server's tools that workers may use, such as read_file and execute_code
    tools: Option<Vec<String>>,
    /// Text by path, for those tools to read
    files: Option<TextFiles>,
    /// A Bash command, run in a sandbox on each candidate. Exit status 0 is a pass
    check_command: Option<String>,
    /// Text by path for that command, such as tests. Workers do not see them
    check_files: Option<TextFiles>,
    /// Where a candidate is written for that command, such as solution.py
    answer_file: Option<String>,
    /// Give the workers what the user's memory holds on the task
    memory: Option<bool>,
    /// The most tokens to spend
    budget_tokens: Option<u64>,
    /// The most US dollars to spend
    #[schemars(with = "Option<f64>")]
    budget_usd: Option<Usd>,
    /// How long to wait for the end; 45 by default. After that the run goes on, for get_run
    #[serde(default, deserialize_with = "body::count")]
    wait_seconds: Option<u32>,
}

impl McpTool for AskSwarm {
    const NAME: &str = "ask_swarm";
    const EFFECT: Effect = Effect::Acts;

    async fn run(self, call: &CallContext) -> Outcome {
        let is_checked = self.check_files.is_some() || self.answer_file.is_some();
        let check = check_command(self.check_command, is_checked)?.map(|command| Check {
            command,
            answer_file: self.answer_file.unwrap_or_else(Check::usual_answer_file),
            files: self.check_files.unwrap_or_default(),
            expect: None,
        });
        let params = JobRequest {
            task: Some(self.task),
            strategy: self.strategy,
            samples: self.samples,
            parts: self.parts,
            agents: self.agents.map(|names| names.into_iter().map(Member::Named).collect()),
            tools: self.tools,
            files: self.files.map(workspace_files),
            check,
            memory: self.memory,
            ..JobRequest::default()
        };
        let budget = Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None };
        let (title, job) = (params.title()?, params.into_standalone_job(&call.caller, budget)?);
        start(call, title, budget, Work::Swarm(job), self.wait_seconds).await
    }
}

/// Hand a goal to an autonomous agent, which works with files and code in a sandbox on the server
/// until its result is checked or it has to stop. Gives the result, a summary, and the files that
/// it made as artifacts. The agent sees nothing of this conversation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartGoal {
    /// What is to be achieved, with all that is needed to do it
    goal: String,
    /// Text by path: a workspace of the run's own. Without it, the user's workspace is used
    files: Option<TextFiles>,
    /// A Bash command that must exit with 0 for the goal to be complete. Without it a model judges
    check_command: Option<String>,
    /// Text by path for that command, such as tests. The agent can neither see nor change them
    check_files: Option<TextFiles>,
    /// Run that command on the tests as the agent leaves them, and not as they were given
    allow_test_changes: Option<bool>,
    /// The most steps; 20 by default
    #[serde(default, deserialize_with = "body::count")]
    max_iterations: Option<u32>,
    /// The most tokens to spend
    budget_tokens: Option<u64>,
    /// The most US dollars to spend
    #[schemars(with = "Option<f64>")]
    budget_usd: Option<Usd>,
    /// How long to wait for the end; 45 by default. After that the run goes on, for get_run
    #[serde(default, deserialize_with = "body::count")]
    wait_seconds: Option<u32>,
}

impl McpTool for StartGoal {
    const NAME: &str = "start_goal";
    const EFFECT: Effect = Effect::Acts;

    async fn run(self, call: &CallContext) -> Outcome {
        let check = check_command(self.check_command, self.check_files.is_some())?.map(|command| {
            let (files, allow_test_changes) =
                (self.check_files.unwrap_or_default(), self.allow_test_changes == Some(true));
            GoalCheck { command, files, expect: None, allow_test_changes }
        });
        let params = GoalRequest {
            goals: vec![self.goal],
            files: self.files.map(workspace_files),
            check,
            max_iterations: self.max_iterations,
            ..GoalRequest::default()
        };
        let budget = Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None };
        let (title, work) = (params.title()?, params.into_immediate_goal(&call.caller, budget)?);
        start(call, title, budget, work, self.wait_seconds).await
    }
}

/// Wait for a run of ask_swarm or start_goal, and get its result, or its status if it goes on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRun {
    #[schemars(with = "String")]
    run_id: RunId,
    /// How long to wait for its end; 45 by default, and 0 only to look
    #[serde(default, deserialize_with = "body::count")]
    wait_seconds: Option<u32>,
}

impl McpTool for GetRun {
    const NAME: &str = "get_run";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &CallContext) -> Outcome {
        let limit = wait_time(self.wait_seconds)?;
        if find(call, &self.run_id).await?.ended_at.is_none() {
            wait(call, &self.run_id, limit).await;
        }
        Ok(report(find(call, &self.run_id).await?))
    }
}

/// Stop a run and all its workers. One that has ended stays as it was.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRun {
    #[schemars(with = "String")]
    run_id: RunId,
}

impl McpTool for CancelRun {
    const NAME: &str = "cancel_run";
    const EFFECT: Effect = Effect::Removes;

    async fn run(self, call: &CallContext) -> Outcome {
        call.state.runtime.runs.cancel(&find(call, &self.run_id).await?.id).await;
        Ok(CallToolResult::structured(json!(find(call, &self.run_id).await?)))
    }
}

fn check_command(command: Option<String>, is_needed: bool) -> Result<Option<String>, ApiError> {
    let why = "is needed beside `check_files` or `answer_file`";
    ApiError::first_invalid([("check_command", is_needed && command.is_none(), why)])
        .map(|()| command)
}

fn wait_time(seconds: Option<u32>) -> Result<Duration, ApiError> {
    let seconds = seconds.unwrap_or(DEFAULT_WAIT_SECONDS);
    let why = format!("may be at most {MAX_WAIT_SECONDS}");
    ApiError::first_invalid([("wait_seconds", seconds > MAX_WAIT_SECONDS, &why)])?;
    Ok(Duration::from_secs(seconds.into()))
}

async fn find(call: &CallContext, id: &RunId) -> Result<RunView, ApiError> {
    runs::find_own(&call.state, &call.caller, id.clone()).await.map(|(run, _)| run)
}

async fn start(
    call: &CallContext,
    title: String,
    budget: Budget,
    work: Work,
    wait_seconds: Option<u32>,
) -> Outcome {
    let (limit, runtime) = (wait_time(wait_seconds)?, &call.state.runtime);
    let new = NewRun { owner: call.owner.clone(), budget, title: Some(title) };
    let options = SubmitOptions { trace: call.caller.trace, ..SubmitOptions::default() };
    let size = ghostswarm_protocol::to_json(&work).len();
    let id = crate::http::start::submit(&call.state, new, work, options, size).await?;
    wait(call, &id, limit).await;
    // A client that has disconnected never learned the run's id, so nobody would read the result.
    if call.stop.is_cancelled() {
        runtime.runs.cancel(&id).await;
    }
    Ok(report(find(call, &id).await?))
}

/// Reports a run's progress until the run ends, the time is up or the client disconnects.
async fn wait(call: &CallContext, id: &RunId, limit: Duration) {
    let follow = async {
        let events = call.state.runtime.runs.follow(call.caller.scope(), id.clone(), 0).await;
        let mut updates = pin!(events.filter_map(async |followed| match followed {
            Ok(Followed::Event(recorded)) => recorded.event.narration(),
            _ => None,
        }));
        let mut line = Some(format!("Run {id} is under way."));
        for count in 1.. {
            let Some(text) = line else { break };
            call.report_progress(count, text.clone()).await;
            line = timeout(PROGRESS_INTERVAL, updates.next()).await.unwrap_or(Some(text));
        }
    };
    let _ = timeout(limit, call.stop.run_until_cancelled(follow)).await;
}

/// Returns the run as the API shows it. An unfinished run also gets advice on what to do next.
fn report(run: RunView) -> CallToolResult {
    let mut shown = json!(run);
    shown["next"] = match run.status {
        Status::Done => return CallToolResult::structured(shown),
        Status::Failed | Status::Cancelled => return CallToolResult::structured_error(shown),
        Status::Queued | Status::Running => "It goes on. Call get_run with its id.",
        Status::Waiting if run.error.is_some() => {
            "It is paused, for the reason in `error`. A person can resume it on the server's web page. Tell the user, and then call get_run with its id."
        }
        Status::Waiting => {
            "It waits for a person to approve a call, on the server's web page or at /api/approvals. Tell the user, and then call get_run with its id."
        }
    }
    .into();
    CallToolResult::structured(shown)
}

fn workspace_files(texts: TextFiles) -> Files {
    texts.into_iter().map(|(path, text)| (path, text.into())).collect()
}
