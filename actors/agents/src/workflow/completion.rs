//! Judges an agent's claim that its goals are met. The user's check decides if there is one, and
//! the verifier otherwise.

use ghostswarm_protocol::{
    Checked, ErrorCode, Event, Goal, GoalCheck, GoalOutput, JudgedBy, Message, Role, RunError,
    Verdict, quoted,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use super::{original_tests, route::route};
use crate::{
    agent::{Judgement, verify_answer},
    services::Services,
    tools::{Changes, CheckRunner, CheckedChanges},
};

const VERIFY: &str = include_str!("../../../prompts/goal_verify.md");
const UNCONFIRMED: &str = include_str!("../../../prompts/goal_unconfirmed.md");
const IGNORED_EDITS: &str = include_str!("../../../prompts/goal_ignored_edits.md");

pub(super) struct CompletionClaim<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub goal: &'a Goal,
    pub workspace: &'a Workspace,
    /// The step path under which the judgement is journaled.
    pub path: String,
    pub result: &'a str,
}

impl CompletionClaim<'_> {
    /// Writes the judgement to `output`. Returns the message that tells the agent why the claim is
    /// rejected, or `None` if it is accepted.
    pub async fn judge(
        &self,
        history: &[Message],
        output: &mut GoalOutput,
    ) -> Result<Option<String>, RunError> {
        let judged = format!("{}/judged", self.path);
        if let Some(check) = &self.goal.check {
            let CheckedChanges { checked, test_edits } =
                self.run.step(&self.path, Box::pin(self.check(check))).await?;
            let Checked { passed, output: check_output, .. } = output.check.insert(checked).clone();
            output.judged_by = Some(JudgedBy::Check);
            output.verdict = Some(if passed { Verdict::Confirmed } else { Verdict::Refuted });
            let mut refusal = format!(
                "Not complete: the check failed.\n{}",
                quoted("tool_output", &check_output)
            );
            if !test_edits.is_empty() && !check.allow_test_changes {
                refusal += &format!("{IGNORED_EDITS}{}", original_tests::format_paths(&test_edits));
            }
            output.test_edits.extend(test_edits);
            self.run
                .emit_once(
                    judged,
                    Event::Checked { worker: self.run.id().clone(), passed, output: check_output },
                )
                .await;
            return Ok((!passed).then_some(refusal));
        }
        if self.result.trim().is_empty() {
            return Ok(Some("Not complete: `result` is empty.".into()));
        }
        let Judgement { verdict, reason } = self.verify(history).await?;
        (output.judged_by, output.verdict, output.reason) =
            (Some(JudgedBy::Verifier), Some(verdict), Some(reason.clone()));
        let opening = match verdict {
            Verdict::Uncertain => UNCONFIRMED,
            _ => "Not complete: a review found this.\n",
        };
        let refusal = format!("{opening}{}", quoted("tool_output", &reason));
        self.run.emit_once(judged, Event::Verified { verdict, reason }).await;
        Ok((verdict != Verdict::Confirmed).then_some(refusal))
    }

    async fn check(&self, check: &GoalCheck) -> Result<CheckedChanges, RunError> {
        let Self { run, services, goal, workspace, result, .. } = *self;
        let changes = Changes {
            given: &original_tests::snapshot(run, services),
            workspace,
            result: goal.output.as_deref().map(|path| (path, result)),
            task: &goal.goals.join("\n"),
        };
        CheckRunner::from(check).run_on_changes(run, services, changes).await
    }

    /// Asks the verifier. If the budget is spent or the node fails, the error is returned, so that
    /// an unjudged claim never passes.
    async fn verify(&self, history: &[Message]) -> Result<Judgement, RunError> {
        let mut transcript: Vec<_> =
            history.iter().filter(|message| message.role != Role::System).cloned().collect();
        transcript
            .push(Message::new(Role::User, format!("{VERIFY}{}", self.goal.goals.join("\n"))));
        match verify_answer(
            self.run,
            &self.services.models,
            route(self.goal),
            &self.path,
            &transcript,
            self.result,
        )
        .await
        {
            Err(error) if error.code == ErrorCode::ContextLengthExceeded => {
                Ok(Judgement::uncertain(error.message))
            }
            judged => judged,
        }
    }
}
