//! A run that advances a project. The project's tree says where it is, after a crash too.

use std::{collections::BTreeSet, time::Duration};

use ghostswarm_protocol::{
    Advance, AdvanceOutput, AdvanceStop, ErrorCode, Goal, Output, RunError, Task, TaskStatus,
};
use ghostswarm_runs::run::Run;
use tokio::time::Instant;

use super::foreman::{Board, MOST_GROWTH, TaskGraphExecutor};
use crate::{plan::Tree, projects::Projects, services::Services};

const TASKS_SUMMARISED: usize = 20;
/// A report takes time in proportion to the tree, so it is not made for every task.
const REPORT_EVERY: Duration = Duration::from_secs(1);
const ALWAYS_REPORTED: usize = 50;

struct ProjectBoard<'a> {
    run: &'a Run,
    projects: &'a Projects,
    id: &'a str,
    reported: Option<Instant>,
}

impl Board for ProjectBoard<'_> {
    const LASTS: bool = true;

    async fn edit<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree, &str) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let mut open = self.projects.open(self.run.owner(), self.id).await?;
        let heading = open.heading();
        let edited = open.change(|tree| edit(tree, &heading)).await;
        if open.tree().tasks().len() <= ALWAYS_REPORTED
            || self.reported.is_none_or(|then| then.elapsed() >= REPORT_EVERY)
        {
            self.reported = Some(Instant::now());
            self.run.report(&self.output(open.tree(), None));
        }
        edited
    }
}

impl ProjectBoard<'_> {
    fn output(&self, tree: &Tree, stop_reason: Option<AdvanceStop>) -> Output {
        let is_ours = |task: &&Task| {
            task.status == TaskStatus::Done
                && task.run_id.as_ref().and_then(|run| run.parent()).as_ref() == Some(self.run.id())
        };
        Output::Project(AdvanceOutput {
            project_id: self.id.into(),
            stop_reason,
            completed_tasks: tree
                .tasks()
                .iter()
                .filter(is_ours)
                .map(|task| task.id.clone())
                .collect(),
            summary: tree.summary(TASKS_SUMMARISED),
        })
    }
}

pub(super) async fn work(
    run: &Run,
    services: &Services,
    Advance { project, all, each }: Advance,
) -> Result<Output, RunError> {
    let projects = &services.projects;
    projects.pass_taint(run, &project, true).await?;
    let open = projects.open(run.owner(), &project).await?;
    run.allow_urls(&open.heading());
    // A person wrote these tasks, or approved them, or they come from a run that was not tainted.
    for task in open.tree().tasks().iter().filter(|task| task.added_by.is_none()) {
        run.allow_urls(&format!("{}\n{}", task.title, task.description));
    }
    drop(open);
    let mut board = ProjectBoard { run, projects, id: &project, reported: None };
    let mut foreman = TaskGraphExecutor {
        run,
        services,
        each: Goal { workspace_of: Some(project.as_str().into()), ..each },
        prefix: "t".into(),
        starts: if all { usize::MAX } else { 1 },
        growth: MOST_GROWTH,
        changed: BTreeSet::new(),
    };
    let worked = foreman.work(&mut board).await;
    let open = projects.open(run.owner(), &project).await?;
    let stop = match &worked {
        Err(error) => (error.code == ErrorCode::BudgetExceeded).then_some(AdvanceStop::Budget),
        Ok(()) if open.tree().is_done() => Some(AdvanceStop::Done),
        Ok(()) if open.tree().next().is_some() => Some(AdvanceStop::Step),
        Ok(()) => Some(AdvanceStop::Blocked),
    };
    let output = board.output(open.tree(), stop);
    worked.inspect_err(|_| run.report(&output)).map(|()| output)
}
