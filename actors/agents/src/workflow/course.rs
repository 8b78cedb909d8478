//! How a goal steers the agent's loop: a reply is never the end, and a claim that stands is.

use ghostswarm_protocol::{
    Content, ErrorCode, Event, Finish, FunctionCall, Goal, Message, Reply, Role, RunError,
    ToolCall, excerpt,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use super::{
    autogpt::Action, claim::CompletionClaim, goal::route, planning::Planner, progress::Progress,
    trail::Trail,
};
use crate::{
    agent::{LoopPolicy, Step},
    services::Services,
    tools::Signal,
};

pub(super) const INSTRUCTIONS: &str = include_str!("../../../prompts/goal.md");
const NO_ACTION: &str = include_str!("../../../prompts/no_action.md");
const UNPASSED_TASK: &str = include_str!("../../../prompts/goal_unpassed_task.md");
/// So many steps in a row in which no tool does any work are `stuck`.
const IDLE_STEPS: u32 = 5;
const WARN_AT_STEPS_LEFT: u32 = 3;

pub(super) struct GoalPolicy<'a> {
    run: &'a Run,
    services: &'a Services,
    pub goal: &'a Goal,
    pub workspace: &'a Workspace,
    pub progress: Progress<'a>,
    pub planner: Planner<'a>,
    trail: Trail,
    /// Why the reply at hand has no action.
    unreadable: String,
    idle: u32,
}

impl<'a> GoalPolicy<'a> {
    pub fn new(
        run: &'a Run,
        services: &'a Services,
        goal: &'a Goal,
        workspace: &'a Workspace,
    ) -> Self {
        let (progress, planner) =
            (Progress::new(run, goal), Planner::new(run, services, goal, workspace));
        Self {
            run,
            services,
            goal,
            workspace,
            progress,
            planner,
            trail: Trail::default(),
            unreadable: String::new(),
            idle: 0,
        }
    }

    /// What the agent is told in place of the call's result. `None` if its goals are met.
    async fn obey(
        &mut self,
        signal: Signal,
        path: String,
        history: &[Message],
    ) -> Result<Option<String>, RunError> {
        match signal {
            Signal::Complete { result, next } => {
                let Self { run, services, goal, workspace, .. } = *self;
                // An empty claim does not take the place of a result that is to be kept.
                if !result.trim().is_empty() || goal.check.is_some() {
                    self.progress.claimed = Some(result.clone());
                }
                let unpassed = self.planner.unpassed_check(&self.progress);
                if let Some(title) = unpassed.filter(|_| goal.check.is_none()) {
                    self.progress.refused += 1;
                    return Ok(Some(format!("{UNPASSED_TASK}{title}")));
                }
                let refusal =
                    CompletionClaim { run, services, goal, workspace, path, result: &result }
                        .judge(history, &mut self.progress.output)
                        .await?;
                self.progress.refused += u32::from(refusal.is_some());
                if refusal.is_none() && !run.id().is_root() {
                    self.progress.output.next = next;
                }
                Ok(refusal)
            }
            Signal::Replan(tasks) => match self.planner.adopt(tasks, &self.progress) {
                Ok(plan) => {
                    self.idle = 0;
                    self.planner.carry_out(plan, &mut self.progress).await.map(Some)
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

    /// A task may not plan, so a tree of runs is one level deep.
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
                self.unreadable = "it ran out of tokens before any action was whole".into()
            }
            Err(why) => self.unreadable = why,
        }
    }

    async fn is_over(&mut self, step: Step<'_>) -> Result<bool, RunError> {
        let Step { path, reply, called_tools, records, changed, signals, prompt } = step;
        let messages = &mut prompt.messages;
        self.progress.changed.extend(changed.iter().cloned());
        self.idle = if self.progress.count(records) > 0 { 0 } else { self.idle + 1 };
        if !called_tools {
            let message = format!("The reply could not be used: {}.", self.unreadable);
            let said =
                Some(reply.text.trim()).filter(|text| !text.is_empty()).unwrap_or("(nothing)");
            messages.push(Message::new(Role::Assistant, said));
            messages.push(Message::new(Role::User, format!("{message} {}", NO_ACTION.trim_end())));
            self.run.emit_once(format!("{path}/unreadable"), Event::Progress { message }).await;
        }
        for (index, (call, signal)) in signals.into_iter().enumerate() {
            let Some(told) =
                Box::pin(self.obey(signal, format!("{path}/claim/{index}"), messages)).await?
            else {
                return Ok(true);
            };
            if let Some(result) =
                messages.iter_mut().rfind(|message| message.tool_call_id.as_ref() == Some(&call))
            {
                // What follows the tool's own output is a warning against repeating the call.
                let text = result.content.text();
                let warning = text.rsplit_once("</tool_output>").map_or("", |(_, rest)| rest);
                result.content = Content::Text(told + warning);
            }
        }

        let left = self.goal.max_iterations - self.progress.output.iterations;
        if left == 0 {
            return Err(RunError::new(
                ErrorCode::MaxSteps,
                "the goals were not met within `max_iterations`",
            ));
        }
        if self.idle >= IDLE_STEPS {
            let how = if called_tools {
                "made no call that did any work"
            } else {
                "gave no action that could be read"
            };
            return Err(RunError::new(
                ErrorCode::Stuck,
                format!("the model is stuck: {IDLE_STEPS} times in a row it {how}"),
            ));
        }
        if let Some(Message { content: Content::Text(last), .. }) =
            messages.last_mut().filter(|_| left <= WARN_AT_STEPS_LEFT)
        {
            *last += &format!("\nSteps left: {left}.");
        }
        let limits = self.services.models.limits(route(self.goal));
        if !limits.takes_tools {
            without_calls(messages);
        }
        self.trail.fold(messages, limits.window);
        self.progress.report();
        Ok(false)
    }
}

/// For a node that takes no tools, and so would refuse calls in its history.
fn without_calls(messages: &mut [Message]) {
    for message in messages {
        message.tool_calls.clear();
        if message.tool_call_id.take().is_some() {
            message.role = Role::User;
        }
    }
}
