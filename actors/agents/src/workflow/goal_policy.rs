//! The policy by which a goal controls the agent's loop. A plain reply never ends the loop; an
//! accepted claim of completion does.

use ghostswarm_protocol::{
    Content, ErrorCode, Event, Finish, FunctionCall, Goal, Message, Reply, Role, RunError,
    ToolCall, excerpt,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use super::{
    autogpt::Action, compaction::Compactor, completion::CompletionClaim, planner::Planner,
    progress::Progress, route::route,
};
use crate::{
    agent::{Iteration, LoopPolicy},
    services::Services,
    tools::Signal,
};

pub(super) const INSTRUCTIONS: &str = include_str!("../../../prompts/goal.md");
const NO_ACTION: &str = include_str!("../../../prompts/no_action.md");
const UNPASSED_TASK: &str = include_str!("../../../prompts/goal_unpassed_task.md");
/// A goal stops as `stuck` after this many consecutive steps in which no tool does any work.
const MAX_IDLE_STEPS: u32 = 5;
const WARN_AT_STEPS_LEFT: u32 = 3;

pub(super) struct GoalPolicy<'a> {
    run: &'a Run,
    services: &'a Services,
    pub goal: &'a Goal,
    pub workspace: &'a Workspace,
    pub progress: Progress<'a>,
    pub planner: Planner<'a>,
    compactor: Compactor,
    /// Why no action could be read from the latest reply.
    parse_error: String,
    /// The number of consecutive steps in which no tool did any work.
    idle_steps: u32,
}

impl<'a> GoalPolicy<'a> {
    pub fn new(
        run: &'a Run,
        services: &'a Services,
        goal: &'a Goal,
        workspace: &'a Workspace,
    ) -> Self {
        let (progress, planner) = (
            Progress::new(goal, |output| run.report(output)),
            Planner::new(run, services, goal, workspace),
        );
        Self {
            run,
            services,
            goal,
            workspace,
            progress,
            planner,
            compactor: Compactor::default(),
            parse_error: String::new(),
            idle_steps: 0,
        }
    }

    /// Acts on a call of `complete`, `replan` or `abort_attempt`. Returns the text that replaces
    /// the call's result, or `None` if the goals are met.
    async fn on_signal(
        &mut self,
        signal: Signal,
        path: String,
        history: &[Message],
    ) -> Result<Option<String>, RunError> {
        match signal {
            Signal::Complete { result, next } => {
                let Self { run, services, goal, workspace, .. } = *self;
                // Without a check, an empty claim must not overwrite an earlier result, which is
                // returned if the goal ends as unverified.
                if !result.trim().is_empty() || goal.check.is_some() {
                    self.progress.claimed = Some(result.clone());
                }
                let unpassed = self.planner.history.unpassed_check(&self.progress);
                if let Some(title) = unpassed.filter(|_| goal.check.is_none()) {
                    self.progress.rejected_claims += 1;
                    return Ok(Some(format!("{UNPASSED_TASK}{title}")));
                }
                let refusal =
                    CompletionClaim { run, services, goal, workspace, path, result: &result }
                        .judge(history, &mut self.progress.output)
                        .await?;
                self.progress.rejected_claims += u32::from(refusal.is_some());
                if refusal.is_none() && !run.id().is_root() {
                    self.progress.output.next = next;
                }
                Ok(refusal)
            }
            Signal::Replan(tasks) => match self.planner.history.adopt(tasks, &self.progress) {
                Ok(plan) => {
                    self.idle_steps = 0;
                    self.planner.execute(plan, &mut self.progress).await.map(Some)
                }
                Err(why) => Ok(Some(format!("Error: {why}."))),
            },
            Signal::Abort(reason) => Err(RunError::new(
                ErrorCode::Stuck,
                format!("the agent gave up: {}", excerpt(reason.trim(), 1000)),
            )),
        }
    }
}

impl LoopPolicy for GoalPolicy<'_> {
    fn instructions(&self) -> &'static str {
        INSTRUCTIONS.trim_end()
    }

    /// Only a top-level goal may call `replan`, so the tree of runs is one level deep.
    fn tools(&self) -> &'static [&'static str] {
        const ALL: [&str; 4] = ["think", "complete", "abort_attempt", "replan"];
        if self.run.id().is_root() { &ALL } else { &ALL[..3] }
    }

    fn on_reply(&mut self, turn: u32, reply: &mut Reply) {
        self.progress.output.iterations = turn + 1;
        if !reply.tool_calls.is_empty() {
            return;
        }
        match Action::read(&reply.text) {
            Ok(mut action) => {
                let tool = self.services.tools().find(&action.tool);
                let function =
                    tool.map(|tool| tool.spec().declaration.function()).unwrap_or_default();
                if self.services.models.limits(route(self.goal)).takes_tools {
                    reply.text = std::mem::take(&mut action.thoughts);
                }
                let (name, arguments) =
                    (action.tool.clone(), action.arguments(&function["parameters"]).to_string());
                // Some servers insist on an id of nine letters and digits.
                let (id, function) = (format!("act{turn:06}"), FunctionCall { name, arguments });
                reply.tool_calls.push(ToolCall {
                    id,
                    function,
                    kind: Default::default(),
                    extra: Default::default(),
                });
                reply.finish = Finish::ToolCalls;
            }
            Err(_) if reply.finish == Finish::Length => {
                self.parse_error = "it ran out of tokens before any action was whole".into()
            }
            Err(why) => self.parse_error = why,
        }
    }

    async fn is_over(&mut self, iteration: Iteration<'_>) -> Result<bool, RunError> {
        let Iteration { path, reply, called_tools, records, changed, signals, prompt } = iteration;
        let messages = &mut prompt.messages;
        self.progress.changed.extend(changed.iter().cloned());
        self.idle_steps = if self.progress.count(records) > 0 { 0 } else { self.idle_steps + 1 };
        if !called_tools {
            let message = format!("The reply could not be used: {}.", self.parse_error);
            let text =
                Some(reply.text.trim()).filter(|text| !text.is_empty()).unwrap_or("(nothing)");
            messages.push(Message::new(Role::Assistant, text));
            messages.push(Message::new(Role::User, format!("{message} {}", NO_ACTION.trim_end())));
            self.run.emit_once(format!("{path}/unreadable"), Event::Progress { message }).await;
        }
        for (index, (call, signal)) in signals.into_iter().enumerate() {
            let Some(feedback) =
                Box::pin(self.on_signal(signal, format!("{path}/claim/{index}"), messages)).await?
            else {
                return Ok(true);
            };
            if let Some(result) =
                messages.iter_mut().rfind(|message| message.tool_call_id.as_ref() == Some(&call))
            {
                // Any text after the tool's own output is a warning against repeating the call, and
                // must be kept.
                let text = result.content.text();
                let warning = text.rsplit_once("</tool_output>").map_or("", |(_, rest)| rest);
                result.content = Content::Text(feedback + warning);
            }
        }

        let left = self.goal.max_iterations - self.progress.output.iterations;
        if left == 0 {
            return Err(RunError::new(
                ErrorCode::MaxSteps,
                "the goals were not met within `max_iterations`",
            ));
        }
        if self.idle_steps >= MAX_IDLE_STEPS {
            let how = if called_tools {
                "made no call that did any work"
            } else {
                "gave no action that could be read"
            };
            return Err(RunError::new(
                ErrorCode::Stuck,
                format!("the model is stuck: {MAX_IDLE_STEPS} times in a row it {how}"),
            ));
        }
        if let Some(Message { content: Content::Text(last), .. }) =
            messages.last_mut().filter(|_| left <= WARN_AT_STEPS_LEFT)
        {
            *last += &format!("\nSteps left: {left}.");
        }
        let limits = self.services.models.limits(route(self.goal));
        if !limits.takes_tools {
            strip_tool_calls(messages);
        }
        self.compactor.compact(messages, limits.window);
        self.progress.report();
        Ok(false)
    }
}

/// Turns tool calls and their results into plain messages, because a node that takes no tools would
/// refuse a history that contains them.
fn strip_tool_calls(messages: &mut [Message]) {
    for message in messages {
        message.tool_calls.clear();
        if message.tool_call_id.take().is_some() {
            message.role = Role::User;
        }
    }
}
