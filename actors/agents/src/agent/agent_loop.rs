//! The agent's loop: ask the model, execute its tool calls, and repeat until the policy ends it.

use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, Event, Finish, Kind, Reply, RunError};
use ghostswarm_runs::{
    llm::{PoolName, has_tool_call},
    run::Run,
    sandbox::Workspace,
};

use super::{
    conversation::{Conversation, is_empty},
    loop_policy::{Iteration, LoopPolicy, UntilAnswered},
    request::{AgentRequest, AgentResult},
    tool_executor::ToolExecutor,
    tool_offer::ToolOffer,
};
use crate::{services::Services, tools::Signal};

/// Runs an agent until the model answers, or calls one of the client's tools.
pub(crate) async fn run_agent(
    run: &Run,
    services: &Services,
    request: AgentRequest<'_>,
) -> Result<AgentResult, RunError> {
    run_agent_with(run, services, request, &mut UntilAnswered).await
}

/// Runs an agent until `policy` says that its work is over.
pub(crate) async fn run_agent_with(
    run: &Run,
    services: &Services,
    request: AgentRequest<'_>,
    policy: &mut impl LoopPolicy,
) -> Result<AgentResult, RunError> {
    run.with_deadline(Box::pin(async {
        let mut agent = AgentLoop::new(run, services, request, policy).await;
        let reply = agent.run(policy).await?;
        Ok(agent.into_result(reply))
    }))
    .await
}

struct AgentLoop<'a> {
    run: &'a Run,
    conversation: Conversation<'a>,
    tools: ToolExecutor<'a>,
    /// The handle that the tools use. It notices when someone else changes a file.
    workspace: Workspace,
    max_steps: u32,
    /// Whether the request named its tools, rather than taking the default ones.
    names_tools: bool,
    has_called_tools: bool,
}

/// What one iteration's tool calls added to the executor's lists.
struct ExecutedCalls {
    /// Whether the iteration called any of the server's tools.
    any: bool,
    first_record: usize,
    first_changed: usize,
}

impl<'a> AgentLoop<'a> {
    async fn run(&mut self, policy: &mut impl LoopPolicy) -> Result<Reply, RunError> {
        for iteration in 0..self.max_steps {
            let path = format!("turn/{iteration}");
            if iteration > 0 && iteration + 1 == self.max_steps && policy.ends_with_answer() {
                return Box::pin(self.last_reply(iteration, &path)).await;
            }
            let mut reply = self.next_reply(iteration, &path).await?;
            policy.on_reply(iteration, &mut reply);
            let calls = self.execute_calls(&path, &mut reply).await?;
            if self.is_over(policy, &path, &reply, calls).await? {
                return Ok(reply);
            }
        }
        Err(self.out_of_steps())
    }

    /// Asks, without the server's tools, for what the model has found so far.
    async fn last_reply(&mut self, iteration: u32, path: &str) -> Result<Reply, RunError> {
        self.conversation.require_answer();
        let reply = self.next_reply(iteration, path).await?;
        if has_tool_call(&reply.text)
            || reply.tool_calls.iter().any(|call| !self.conversation.is_for_client(call))
        {
            return Err(self.out_of_steps());
        }
        let message = format!(
            "the agent used all its {} steps (`agent.max_steps`), and answered from what it had found",
            self.max_steps
        );
        self.run.emit(Event::Warning { message });
        Ok(reply)
    }

    fn out_of_steps(&self) -> RunError {
        let message =
            format!("the agent had no answer after {} steps (`agent.max_steps`)", self.max_steps);
        RunError::new(ErrorCode::MaxSteps, message)
    }

    async fn new(
        run: &'a Run,
        services: &'a Services,
        mut request: AgentRequest<'a>,
        policy: &impl LoopPolicy,
    ) -> Self {
        if request.prompt.has_images() && !services.models.accepts_images(request.route) {
            request.route.pool = PoolName::Vision;
        }
        // A worker has a copy of the files to itself. Other agents share theirs, so they must
        // watch for conflicting writes.
        let workspace = if run.kind() == Kind::Worker || request.workspace.is_watched() {
            request.workspace.clone()
        } else {
            request.workspace.watched(Utc::now())
        };
        let offer = ToolOffer::make(run, services, &mut request, policy).await;
        let tools = ToolExecutor::new(run, services, &request, offer, workspace.clone());
        let unwatched = request.workspace.unwatched();
        Self {
            run,
            conversation: Conversation::new(
                run,
                services,
                request.route,
                unwatched,
                request.prompt,
            ),
            tools,
            workspace,
            max_steps: request.max_steps,
            names_tools: request.tools.is_some(),
            has_called_tools: false,
        }
    }

    /// Returns the model's reply for this iteration, from the journal if the run is being replayed.
    async fn next_reply(&mut self, iteration: u32, path: &str) -> Result<Reply, RunError> {
        let reply = match self.conversation.complete(path).await {
            // If the budget has no room for tools that nobody asked for, answer without them.
            Err(error)
                if iteration == 0
                    && !self.names_tools
                    && error.code == ErrorCode::BudgetExceeded
                    && self.tools.offer.withdraw(self.run, &mut self.conversation.prompt) =>
            {
                Box::pin(self.conversation.complete(path)).await?
            }
            reply => reply?,
        };
        // An empty reply is normally requested again. If the journal shows that the run went on to
        // its next iteration instead, the replay must do the same.
        let went_on = || {
            self.run.has_reached(&format!("turn/{}", iteration + 1))
                && !self.run.has_reached(&format!("{path}/again"))
        };
        // A vote counts an empty first reply as a sample, and draws another only if it needs one.
        let is_blank_vote = iteration == 0 && self.conversation.prompt.is_vote_sample;
        if is_empty(&reply) && !is_blank_vote && !went_on() {
            return Box::pin(self.conversation.complete_again(path)).await;
        }
        Ok(reply)
    }

    /// Executes the calls of the server's tools, and adds them and their results to the
    /// conversation. The calls of the client's tools stay in `reply`.
    async fn execute_calls(
        &mut self,
        path: &str,
        reply: &mut Reply,
    ) -> Result<ExecutedCalls, RunError> {
        let (for_client, for_server): (Vec<_>, Vec<_>) =
            reply.tool_calls.drain(..).partition(|call| self.conversation.is_for_client(call));
        let executed = ExecutedCalls {
            any: !for_server.is_empty(),
            first_record: self.tools.records.len(),
            first_changed: self.tools.changed.len(),
        };
        if executed.any {
            self.allow_prompt_urls();
            let is_truncated = reply.finish == Finish::Length;
            let messages =
                Box::pin(self.tools.execute(path, reply, for_server, is_truncated)).await?;
            self.conversation.push(messages);
        }
        reply.tool_calls = for_client;
        Ok(executed)
    }

    /// Records the URLs in the prompt as ones that the run may fetch even after it is tainted. The
    /// prompt is scanned at the first tool call, so a chat that calls no tool is never scanned.
    fn allow_prompt_urls(&mut self) {
        if !std::mem::replace(&mut self.has_called_tools, true) && !self.run.is_tainted() {
            for message in &self.conversation.prompt.messages {
                self.run.allow_urls(&message.content.text());
            }
        }
    }

    /// Shows the iteration to the policy, which may act on it and decides whether the loop ends.
    async fn is_over(
        &mut self,
        policy: &mut impl LoopPolicy,
        path: &str,
        reply: &Reply,
        calls: ExecutedCalls,
    ) -> Result<bool, RunError> {
        let signals = std::mem::take(&mut self.tools.signals);
        let replans = signals.iter().any(|(_, signal)| matches!(signal, Signal::Replan(_)));
        let iteration = Iteration {
            path,
            reply,
            called_tools: calls.any,
            signals,
            records: &self.tools.records[calls.first_record..],
            changed: &self.tools.changed[calls.first_changed..],
            prompt: &mut self.conversation.prompt,
        };
        let is_over = policy.is_over(iteration).await?;
        if replans && !is_over {
            // The agent's own subtasks wrote these files, so their changes are not conflicts.
            self.workspace.mark_all_seen();
        }
        Ok(is_over)
    }

    fn into_result(self, reply: Reply) -> AgentResult {
        let ToolExecutor { changed, records, .. } = self.tools;
        AgentResult { reply, steps: self.conversation.into_steps(), changed, records }
    }
}
