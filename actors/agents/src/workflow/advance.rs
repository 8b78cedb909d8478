//! The run that advances a project. All of its progress is in the project's stored tree, so it can
//! continue after a crash.

use std::{collections::BTreeSet, time::Duration};

use ghostswarm_protocol::{
    Advance, AdvanceOutput, AdvanceStop, ErrorCode, Goal, Output, RunError, Task, TaskStatus,
};
use ghostswarm_runs::run::Run;
use tokio::time::Instant;

use super::task_graph::{MAX_FOLLOW_UPS_PER_RUN, TaskGraphExecutor, TreeStore};
use crate::{plan::Tree, projects::Projects, services::Services};

const TASKS_IN_SUMMARY: usize = 20;
/// Building a report takes time in proportion to the size of the tree, so a large tree is reported
/// at most this often.
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// A tree with at most this many tasks is reported after every edit.
const SMALL_TREE_TASKS: usize = 50;

struct ProjectTreeStore<'a> {
    run: &'a Run,
    projects: &'a Projects,
    id: &'a str,
    reported_at: Option<Instant>,
}

impl TreeStore for ProjectTreeStore<'_> {
    const IS_PERSISTENT: bool = true;

    async fn edit<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree, &str) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let mut open = self.projects.open(self.run.owner(), self.id).await?;
        let heading = open.heading();
        let edited = open.change(|tree| edit(tree, &heading)).await;
        if open.tree().tasks().len() <= SMALL_TREE_TASKS
            || self.reported_at.is_none_or(|then| then.elapsed() >= REPORT_EVERY)
        {
            self.reported_at = Some(Instant::now());
            self.run.report(&self.output(open.tree(), None));
        }
        edited
    }
}

impl ProjectTreeStore<'_> {
    fn output(&self, tree: &Tree, stop_reason: Option<AdvanceStop>) -> Output {
        let is_done_by_this_run = |task: &&Task| {
            task.status == TaskStatus::Done
                && task.run_id.as_ref().and_then(|run| run.parent()).as_ref() == Some(self.run.id())
        };
        Output::Project(AdvanceOutput {
            project_id: self.id.into(),
            stop_reason,
            completed_tasks: tree
                .tasks()
                .iter()
                .filter(is_done_by_this_run)
                .map(|task| task.id.clone())
                .collect(),
            summary: tree.summary(TASKS_IN_SUMMARY),
        })
    }
}

/// Runs the project's next ready task or, with `all`, keeps going until no task is ready.
pub(super) async fn work(
    run: &Run,
    services: &Services,
    Advance { project, all, each }: Advance,
) -> Result<Output, RunError> {
    let projects = &services.projects;
    projects.propagate_taint(run, &project, true).await?;
    let open = projects.open(run.owner(), &project).await?;
    run.allow_urls(&open.heading());
    // The run may fetch the URLs in these tasks, because a person wrote or approved them, or a run
    // that was not tainted did.
    for task in open.tree().tasks().iter().filter(|task| task.added_by.is_none()) {
        run.allow_urls(&format!("{}\n{}", task.title, task.description));
    }
    drop(open);
    let mut tree_store = ProjectTreeStore { run, projects, id: &project, reported_at: None };
    let mut executor = TaskGraphExecutor {
        run,
        services,
        task_template: Goal { workspace_of: Some(project.as_str().into()), ..each },
        prefix: "t".into(),
        starts_left: if all { usize::MAX } else { 1 },
        follow_ups_left: MAX_FOLLOW_UPS_PER_RUN,
        changed: BTreeSet::new(),
    };
    let outcome = executor.work(&mut tree_store).await;
    let open = projects.open(run.owner(), &project).await?;
    let stop = match &outcome {
        Err(error) => (error.code == ErrorCode::BudgetExceeded).then_some(AdvanceStop::Budget),
        Ok(()) if open.tree().is_done() => Some(AdvanceStop::Done),
        Ok(()) if open.tree().next().is_some() => Some(AdvanceStop::Step),
        Ok(()) => Some(AdvanceStop::Blocked),
    };
    let output = tree_store.output(open.tree(), stop);
    outcome.inspect_err(|_| run.report(&output)).map(|()| output)
}
