//! Tracks a goal's progress and writes its summary. The summary needs no model call, because it is
//! needed most when the budget is spent.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{
    ErrorCode, Goal, GoalOutput, GoalStop, JudgedBy, Output, RunError, Task, TaskStatus, excerpt,
};

use super::{
    original_tests::{self, OriginalTests},
    task_graph::TreeStore,
};
use crate::{
    plan::Tree,
    tools::{UNDONE_FOLDER, is_goal_control},
};

const TASKS_IN_SUMMARY: usize = 10;
const QUOTED_CHARS: usize = 500;

pub(super) struct Progress<'a> {
    /// Sets the output that the goal's run shows.
    publish: Box<dyn Fn(&Output) + 'a>,
    goal: &'a Goal,
    pub output: GoalOutput,
    /// The current plan.
    pub plan: Tree,
    /// The tasks that earlier plans completed.
    done_before: Vec<Task>,
    /// The paths of the files that the agent and its tasks changed.
    pub changed: BTreeSet<String>,
    /// For each tool, the number of calls that ran and the number of those that failed.
    calls: BTreeMap<String, (u32, u32)>,
    /// The result in the agent's latest claim of completion, whether or not the claim was accepted.
    pub claimed: Option<String>,
    /// Whether the claim was accepted. An accepted result is returned even if it cannot be saved to
    /// the output file.
    pub is_accepted: bool,
    /// The number of claims that were rejected.
    pub rejected_claims: u32,
    /// Whether a snapshot of the original workspace exists, with which the tests have yet to be
    /// compared.
    pub has_snapshot: bool,
    has_restored_tests: bool,
}

impl TreeStore for Progress<'_> {
    const IS_PERSISTENT: bool = false;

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
    pub fn new(goal: &'a Goal, publish: impl Fn(&Output) + 'a) -> Self {
        let (output, plan, done_before, changed, calls) = Default::default();
        Self {
            publish: Box::new(publish),
            goal,
            output,
            plan,
            done_before,
            changed,
            calls,
            claimed: None,
            is_accepted: false,
            rejected_claims: 0,
            has_snapshot: false,
            has_restored_tests: false,
        }
    }

    /// Counts the tool calls, and returns how many of them did work. Calls that only steer the
    /// loop, such as `replan`, are left out.
    pub fn count(&mut self, records: &[ToolCallRecord]) -> usize {
        let work: Vec<_> = records.iter().filter(|record| !is_goal_control(&record.tool)).collect();
        for record in &work {
            let (calls, failed) = self.calls.entry(record.tool.clone()).or_default();
            (*calls, *failed) = (*calls + 1, *failed + u32::from(!record.ok));
        }
        work.len()
    }

    /// Returns the tasks that ran and succeeded, in this plan or an earlier one.
    pub fn done(&self) -> impl Iterator<Item = &Task> {
        let current = self
            .plan
            .tasks()
            .iter()
            .filter(|task| task.status == TaskStatus::Done && task.attempts > 0);
        self.done_before.iter().chain(current)
    }

    pub fn replace_plan(&mut self, plan: Tree) {
        self.done_before = self.done().cloned().collect();
        self.plan = plan;
    }

    /// Publishes the progress as the run's output, which the run keeps if it is cancelled.
    pub fn report(&mut self) {
        self.write_summary(format!("Not complete after {}.", self.steps()));
        (self.publish)(&Output::Goal(self.output.clone()));
    }

    /// Fills in the final output from the error that stopped the goal, if there is one.
    pub fn conclude(&mut self, error: Option<&RunError>) {
        let stop = stop_reason(error);
        self.output.stop_reason = stop;
        self.write_summary(match (error, self.output.judged_by) {
            (Some(error), _) => format!("Stopped after {}: {error}.", self.steps()),
            (None, Some(JudgedBy::Check)) => {
                format!("Complete after {}: the check passed.", self.steps())
            }
            (None, _) => format!(
                "Complete after {}. There was no check; the verifier confirmed it.",
                self.steps()
            ),
        });
        let is_kept = self.is_accepted || stop == Some(GoalStop::Unverified);
        self.output.result =
            if is_kept { self.claimed.clone() } else { Some(self.output.summary.clone()) };
    }

    /// Turns a `Stuck` or `MaxSteps` error into `Unverified` if the agent had claimed a result that
    /// the verifier did not confirm.
    pub fn unverified_if_unconfirmed(&self, error: RunError) -> RunError {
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

    /// Records the agent's edits to the tests, and undoes them if the tests are to be restored.
    /// Later calls do nothing.
    pub async fn reconcile_tests(&mut self, tests: &OriginalTests<'_>) -> Result<(), RunError> {
        if !self.has_snapshot {
            return Ok(());
        }
        let reconciling =
            tests.reconcile(&self.output.test_edits, |path| self.changed.contains(path));
        let (edits, copies) = reconciling.await?;
        self.has_snapshot = false;
        self.has_restored_tests = tests.are_restored();
        self.output.test_edits.extend(edits);
        self.changed.extend(copies);
        Ok(())
    }

    fn test_edits_line(&self) -> Option<String> {
        let edits = Some(&self.output.test_edits).filter(|edits| !edits.is_empty())?;
        let edits = original_tests::format_paths(edits);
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

    /// Describes what went wrong, for reflection during sleep. The text quotes no tool output,
    /// which is untrusted, and no reply of the agent, which may repeat tool output.
    pub fn failure_description(&self) -> Option<String> {
        let outcome = match self.output.stop_reason? {
            GoalStop::Complete if self.rejected_claims > 0 => "It then succeeded",
            GoalStop::MaxIterations => "It ran out of steps",
            GoalStop::Stuck => "It got stuck, or gave up",
            GoalStop::Unverified => "Its result was never confirmed",
            GoalStop::Complete | GoalStop::Budget => return None,
        };
        let (calls, rejected_claims) = (self.calls().join(", "), self.rejected_claims);
        Some(format!(
            "Its calls: {calls}. Claims to be done that were sent back: {rejected_claims}. {outcome}, after {}.",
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

    /// Rewrites the summary and the list of completed tasks. `opening` is the summary's first line.
    fn write_summary(&mut self, opening: String) {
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
            lines.extend((!self.plan.is_done()).then(|| self.plan.summary(TASKS_IN_SUMMARY)));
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

/// Returns `None` for an error that is outside the goal, such as a cancellation or a failed node.
fn stop_reason(error: Option<&RunError>) -> Option<GoalStop> {
    match error.map(|error| error.code) {
        None => Some(GoalStop::Complete),
        Some(ErrorCode::MaxSteps) => Some(GoalStop::MaxIterations),
        Some(ErrorCode::Stuck) => Some(GoalStop::Stuck),
        Some(ErrorCode::Unverified) => Some(GoalStop::Unverified),
        Some(ErrorCode::BudgetExceeded) => Some(GoalStop::Budget),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn goal() -> Goal {
        Goal { goals: vec!["Count the stars".into()], ..Goal::default() }
    }

    fn call(tool: &str, ok: bool) -> ToolCallRecord {
        let (arguments, output) = ("private arguments".into(), "private output".into());
        ToolCallRecord { tool: tool.into(), arguments, ok, output, uses_memory: false }
    }

    #[test]
    fn every_stop_says_why_what_was_done_and_what_is_left() {
        for (code, stop, is_failure_case) in [
            (ErrorCode::MaxSteps, Some(GoalStop::MaxIterations), true),
            (ErrorCode::Stuck, Some(GoalStop::Stuck), true),
            (ErrorCode::BudgetExceeded, Some(GoalStop::Budget), false),
            (ErrorCode::Cancelled, None, false),
        ] {
            let goal = goal();
            let mut progress = Progress::new(&goal, |_| {});
            progress.output.iterations = 3;
            progress.claimed = Some("42".into());
            progress.count(&[call("write_file", true), call("write_file", false)]);
            progress.changed.insert("a.txt".into());
            let error = RunError::new(code, "the reason");
            progress.conclude(Some(&error));

            let summary = format!(
                "Stopped after 3 steps: {error}.\n\
                 Done: calls: write_file ×2 (1 failed); files: a.txt.\n\
                 Left: Count the stars\n\
                 It claimed: 42"
            );
            assert_eq!((progress.output.stop_reason, &progress.output.summary), (stop, &summary));
            assert_eq!(progress.output.result, Some(summary));
            assert!(progress.output.completed_tasks.is_empty());
            assert_eq!(progress.failure_description().is_some(), is_failure_case, "{code:?}");
        }
    }

    #[test]
    fn a_complete_goal_returns_its_result_and_says_how_it_was_judged() {
        for (judged_by, expected) in
            [(JudgedBy::Check, "the check passed"), (JudgedBy::Verifier, "There was no check")]
        {
            let goal = goal();
            let mut progress = Progress::new(&goal, |_| {});
            (progress.claimed, progress.is_accepted) = (Some("42".into()), true);
            progress.output.judged_by = Some(judged_by);
            progress.conclude(None);
            assert_eq!(progress.output.result.as_deref(), Some("42"));
            assert_eq!(progress.output.completed_tasks, goal.goals);
            assert!(progress.output.summary.contains(expected));
            assert!(progress.output.summary.ends_with("Left: nothing."));
            assert_eq!(progress.failure_description(), None);
        }
    }

    #[test]
    fn only_an_agent_that_stops_after_the_verifier_objected_is_unverified() {
        for (judged_by, code, expected) in [
            (Some(JudgedBy::Verifier), ErrorCode::Stuck, ErrorCode::Unverified),
            (Some(JudgedBy::Verifier), ErrorCode::MaxSteps, ErrorCode::Unverified),
            (Some(JudgedBy::Verifier), ErrorCode::BudgetExceeded, ErrorCode::BudgetExceeded),
            (Some(JudgedBy::Check), ErrorCode::Stuck, ErrorCode::Stuck),
            (None, ErrorCode::MaxSteps, ErrorCode::MaxSteps),
        ] {
            let goal = goal();
            let mut progress = Progress::new(&goal, |_| {});
            (progress.claimed, progress.output.judged_by) = (Some("42".into()), judged_by);
            let error = progress.unverified_if_unconfirmed(RunError::new(code, "the reason"));
            assert_eq!(error.code, expected);
            progress.conclude(Some(&error));
            let keeps_result = progress.output.result.as_deref() == Some("42");
            assert_eq!(keeps_result, expected == ErrorCode::Unverified);
        }
    }

    #[test]
    fn a_failure_description_counts_work_and_quotes_neither_tools_nor_the_agent() {
        let goal = goal();
        let mut progress = Progress::new(&goal, |_| {});
        assert_eq!(progress.count(&[call("replan", true), call("read_file", true)]), 1);
        (progress.claimed, progress.rejected_claims) = (Some("private result".into()), 2);
        progress.output.iterations = 1;
        progress.conclude(None);
        assert_eq!(
            progress.failure_description().unwrap(),
            "Its calls: read_file ×1. Claims to be done that were sent back: 2. \
             It then succeeded, after 1 step."
        );
    }
}
