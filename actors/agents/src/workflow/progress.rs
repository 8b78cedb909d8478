//! How far a goal has got, and saying so. No model is called, since a summary is needed most when
//! the budget is spent.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{
    ErrorCode, Goal, GoalOutput, GoalStop, JudgedBy, Output, RunError, Task, TaskStatus, excerpt,
};
use ghostswarm_runs::run::Run;

use super::{
    foreman::Board,
    given::{self, GivenTests},
};
use crate::{
    plan::Tree,
    tools::{UNDONE_FOLDER, is_steering},
};

const TASKS_SUMMARISED: usize = 10;
const QUOTED_CHARS: usize = 500;

pub(super) struct Progress<'a> {
    run: &'a Run,
    goal: &'a Goal,
    pub output: GoalOutput,
    /// The plan in force, and the tasks that earlier ones got done.
    pub plan: Tree,
    done_before: Vec<Task>,
    pub changed: BTreeSet<String>,
    /// By tool: how many calls ran, and how many of those failed.
    calls: BTreeMap<String, (u32, u32)>,
    /// The last result that the agent gave, whether or not it stood.
    pub claimed: Option<String>,
    /// It was accepted, and so is the result even if it cannot be saved.
    pub stands: bool,
    /// How many claims were sent back.
    pub refused: u32,
    /// The workspace was copied as it was given, and its tests are still to be compared with that.
    pub has_snapshot: bool,
    has_restored_tests: bool,
}

impl Board for Progress<'_> {
    const LASTS: bool = false;

    async fn edit<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree, &str) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let edited = edit(
            &mut self.plan,
            &format!("The goals of the whole:\n{}", self.goal.goals.join("\n")),
        );
        self.plan.take_changes();
        self.report();
        edited
    }
}

impl<'a> Progress<'a> {
    pub fn new(run: &'a Run, goal: &'a Goal) -> Self {
        let (output, plan, done_before, changed, calls) = Default::default();
        Self {
            run,
            goal,
            output,
            plan,
            done_before,
            changed,
            calls,
            claimed: None,
            stands: false,
            refused: 0,
            has_snapshot: false,
            has_restored_tests: false,
        }
    }

    /// Gives how many of them were work, and not mere signals.
    pub fn count(&mut self, records: &[ToolCallRecord]) -> usize {
        let work: Vec<_> = records.iter().filter(|record| !is_steering(&record.tool)).collect();
        for record in &work {
            let (calls, failed) = self.calls.entry(record.tool.clone()).or_default();
            (*calls, *failed) = (*calls + 1, *failed + u32::from(!record.ok));
        }
        work.len()
    }

    pub fn done(&self) -> impl Iterator<Item = &Task> {
        let in_force = self
            .plan
            .tasks()
            .iter()
            .filter(|task| task.status == TaskStatus::Done && task.attempts > 0);
        self.done_before.iter().chain(in_force)
    }

    pub fn replace_plan(&mut self, plan: Tree) {
        self.done_before = self.done().cloned().collect();
        self.plan = plan;
    }

    /// What the run shows from now on, and keeps if it is cancelled.
    pub fn report(&mut self) {
        self.word(format!("Not complete after {}.", self.steps()));
        self.run.report(&Output::Goal(self.output.clone()));
    }

    /// Fills in the output of a run that has ended so.
    pub fn conclude(&mut self, stop: Option<GoalStop>, error: Option<&RunError>) {
        self.output.stop_reason = stop;
        self.word(match (error, self.output.judged_by) {
            (Some(error), _) => format!("Stopped after {}: {error}.", self.steps()),
            (None, Some(JudgedBy::Check)) => {
                format!("Complete after {}: the check passed.", self.steps())
            }
            (None, _) => format!(
                "Complete after {}. There was no check; the verifier confirmed it.",
                self.steps()
            ),
        });
        let is_kept = self.stands || stop == Some(GoalStop::Unverified);
        self.output.result =
            if is_kept { self.claimed.clone() } else { Some(self.output.summary.clone()) };
    }

    /// An agent that stops with a result which the verifier has not confirmed ends as unverified.
    pub fn blame_unconfirmed(&self, error: RunError) -> RunError {
        let has_stopped = matches!(error.code, ErrorCode::Stuck | ErrorCode::MaxSteps);
        if !has_stopped || self.output.judged_by != Some(JudgedBy::Verifier) {
            return error;
        }
        let reason = self.output.reason.as_deref().unwrap_or_default().trim_end_matches('.');
        let message = format!(
            "the result is unverified, since the verifier did not confirm it ({reason}), and then {error}"
        );
        RunError::new(ErrorCode::Unverified, message)
    }

    /// Names the agent's edits to the tests, and undoes them where that is due. It acts only once.
    pub async fn settle_tests(&mut self, tests: &GivenTests<'_>) -> Result<(), RunError> {
        if !self.has_snapshot {
            return Ok(());
        }
        let settling = tests.settle(&self.output.test_edits, |path| self.changed.contains(path));
        let (edits, copies) = settling.await?;
        self.has_snapshot = false;
        self.has_restored_tests = tests.are_restored();
        self.output.test_edits.extend(edits);
        self.changed.extend(copies);
        Ok(())
    }

    fn test_edits_line(&self) -> Option<String> {
        let edits = Some(&self.output.test_edits).filter(|edits| !edits.is_empty())?;
        let edits = given::listed(edits);
        if self.goal.check.as_ref()?.allow_test_changes {
            return Some(format!("Edits to the tests, which were allowed: {edits}."));
        }
        let mut line = format!(
            "Edits to the tests, which the check ignores without `allow_test_changes`: {edits}."
        );
        if self.has_restored_tests {
            line += &format!(" The agent's are undone, and kept in {UNDONE_FOLDER}.");
        }
        Some(line)
    }

    /// What went wrong, for a sleep to reflect on. It quotes no tool, nor the agent, who may.
    pub fn setback(&self) -> Option<String> {
        let ending = match self.output.stop_reason? {
            GoalStop::Complete if self.refused > 0 => "It then succeeded",
            GoalStop::MaxIterations => "It ran out of steps",
            GoalStop::Stuck => "It got stuck, or gave up",
            GoalStop::Unverified => "Its result was never confirmed",
            GoalStop::Complete | GoalStop::Budget => return None,
        };
        let (calls, refused) = (self.calls().join(", "), self.refused);
        Some(format!(
            "Its calls: {calls}. Claims to be done that were sent back: {refused}. {ending}, after {}.",
            self.steps()
        ))
    }

    fn calls(&self) -> Vec<String> {
        let line = |(tool, (calls, failed)): (&String, &(u32, u32))| match failed {
            0 => format!("{tool} ×{calls}"),
            _ => format!("{tool} ×{calls} ({failed} failed)"),
        };
        self.calls.iter().map(line).collect()
    }

    fn steps(&self) -> String {
        format!(
            "{} step{}",
            self.output.iterations,
            if self.output.iterations == 1 { "" } else { "s" }
        )
    }

    fn word(&mut self, opening: String) {
        let is_complete = self.output.stop_reason == Some(GoalStop::Complete);
        let titles: Vec<_> = self.done().map(|task| task.title.clone()).collect();
        let lists = [
            ("tasks", titles.clone()),
            ("calls", self.calls()),
            ("files", self.changed.iter().cloned().collect()),
        ];
        let done: Vec<_> = lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(what, list)| format!("{what}: {}", excerpt(&list.join(", "), QUOTED_CHARS)))
            .collect();
        let mut lines = vec![
            opening,
            format!(
                "Done: {}.",
                if done.is_empty() { "nothing with a tool".into() } else { done.join("; ") }
            ),
        ];
        lines.extend(self.test_edits_line());
        if is_complete {
            lines.push("Left: nothing.".into());
        } else {
            lines.push(format!("Left: {}", excerpt(&self.goal.goals.join("; "), QUOTED_CHARS)));
            lines.extend((!self.plan.is_done()).then(|| self.plan.summary(TASKS_SUMMARISED)));
            lines.extend(
                self.claimed
                    .iter()
                    .map(|result| format!("It claimed: {}", excerpt(result, QUOTED_CHARS))),
            );
            lines.extend(self.output.check.iter().map(|check| {
                format!(
                    "The check last said: {}",
                    ghostswarm_protocol::abridged(&check.output, QUOTED_CHARS)
                )
            }));
            lines.extend(
                self.output.reason.iter().map(|reason| format!("The verifier last said: {reason}")),
            );
        }
        self.output.summary = lines.join("\n");
        self.output.completed_tasks = titles
            .into_iter()
            .chain(self.goal.goals.iter().filter(|_| is_complete).cloned())
            .collect();
    }
}
