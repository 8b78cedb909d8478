//! Judging an agent's claim that its goals are met: by the user's check, or else by the verifier.

use super::goal::route;
use crate::{
    agent::{Judgement, Kit, weigh},
    protocol::{
        Checked, ErrorCode, Event, Goal, GoalCheck, GoalOutput, JudgedBy, Message, Role, RunError,
        Verdict,
    },
    quoted,
    run::Run,
    sandbox::Workspace,
    tools::{Toolbox, Trial},
};

const VERIFY: &str = include_str!("../../prompts/goal_verify.md");

pub(super) struct Claim<'a> {
    pub run: &'a Run,
    pub kit: &'a Kit,
    pub goal: &'a Goal,
    pub workspace: &'a Workspace,
    pub path: String,
    pub result: &'a str,
}

impl Claim<'_> {
    /// Writes the judgement to `output`. Gives what the agent is told, unless the claim stands.
    pub async fn judge(
        &self,
        history: &[Message],
        output: &mut GoalOutput,
    ) -> Result<Option<String>, RunError> {
        let judged = format!("{}/judged", self.path);
        if let Some(check) = &self.goal.check {
            let checked = self.run.step(&self.path, self.check(check)).await?;
            let Checked { passed, output: said, .. } = output.check.insert(checked).clone();
            output.judged_by = Some(JudgedBy::Check);
            output.verdict = Some(if passed { Verdict::Confirmed } else { Verdict::Refuted });
            let refusal =
                format!("Not complete: the check failed.\n{}", quoted("tool_output", &said));
            self.run
                .emit_once(
                    judged,
                    Event::Checked { worker: self.run.id().clone(), passed, output: said },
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
        let refusal =
            format!("Not complete: a review found this.\n{}", quoted("tool_output", &reason));
        self.run.emit_once(judged, Event::Verified { verdict, reason }).await;
        Ok((verdict == Verdict::Refuted).then_some(refusal))
    }

    /// On a copy, so that it changes nothing and can be done again after a crash.
    async fn check(&self, check: &GoalCheck) -> Result<Checked, RunError> {
        let bench = bench(self.run, &self.kit.toolbox);
        bench.destroy().await?;
        bench.fill_from(self.workspace).await?;
        let result = self.goal.output.clone().map(|path| (path, self.result.to_owned()));
        Trial::from(check).run(&self.kit.toolbox, &bench, result).await
    }

    /// A verifier that the budget or a node keeps from judging is an error, and no pass.
    async fn verify(&self, history: &[Message]) -> Result<Judgement, RunError> {
        let mut record: Vec<_> =
            history.iter().filter(|message| message.role != Role::System).cloned().collect();
        record.push(Message::new(Role::User, format!("{VERIFY}{}", self.goal.goals.join("\n"))));
        match weigh(self.run, &self.kit.models, route(self.goal), &self.path, &record, self.result)
            .await
        {
            Err(error) if error.code == ErrorCode::ContextLengthExceeded => {
                Ok(Judgement::uncertain(error.message))
            }
            judged => judged,
        }
    }
}

fn bench(run: &Run, toolbox: &Toolbox) -> Workspace {
    toolbox.workspaces.of_run(run.owner(), &run.id().child("check"))
}

/// For a run that was stopped during its check.
pub(super) async fn clear_bench(run: &Run, toolbox: &Toolbox) {
    toolbox.discard(&bench(run, toolbox)).await;
}
