//! A goal's plan: a task tree that lives in the run, and is rebuilt by its replay.

use std::collections::BTreeSet;

use ghostswarm_protocol::{
    Goal, Needs, NewTask, Remembering, RunError, Task, TaskChange, TaskStatus, quoted,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};
use serde_json::json;

use super::{
    foreman::{Board, MOST_GROWTH, TaskGraphExecutor},
    progress::Progress,
};
use crate::{
    plan::{Tree, same_title},
    services::Services,
};

/// Of a plan that comes with the goal, and of all that its agent makes, together.
const MOST_GIVEN: usize = 200;
const MOST_PLANNED: usize = 30;
/// What the agent is shown of all the tasks' results.
const RESULT_CHARS: usize = 24_000;

pub(super) struct Planner<'a> {
    foreman: TaskGraphExecutor<'a>,
    plans: u32,
    planned: usize,
    /// The tasks of earlier plans that had a check or a wait, as they began.
    guarded: Vec<Task>,
    /// The titles of the first plan's tasks that were needed, and whose checks did not pass there.
    failed_checks: Vec<String>,
}

/// The tree of a plan that comes with a goal.
pub(super) fn given(tasks: &[NewTask]) -> Result<Tree, RunError> {
    if tasks.len() > MOST_GIVEN {
        return Err(RunError::invalid(
            "tasks",
            format!("a goal may have {MOST_GIVEN} `tasks`; a project holds more"),
        ));
    }
    let mut tree = Tree::default();
    tree.add(tasks.to_vec())?;
    Ok(tree)
}

/// Several ways to one end may be the same, for the sake of another draw.
fn twice_planned(tasks: &[NewTask]) -> Option<&str> {
    let is_a_way = |task: &NewTask| {
        let parent = tasks.iter().find(|other| other.id.is_some() && other.id == task.parent);
        parent.is_some_and(|parent| parent.needs.unwrap_or_default() != Needs::All)
    };
    let is_twin = |one: &NewTask, other: &NewTask| {
        same_title(&one.title, &other.title)
            && (&one.description, &one.parent, &one.depends_on)
                == (&other.description, &other.parent, &other.depends_on)
    };
    let has_twin = |(at, task): &(usize, &NewTask)| {
        !is_a_way(task) && tasks[..*at].iter().any(|earlier| is_twin(earlier, task))
    };
    tasks.iter().enumerate().find(has_twin).map(|(_, task)| task.title.as_str())
}

impl<'a> Planner<'a> {
    pub fn new(run: &'a Run, services: &'a Services, goal: &Goal, workspace: &Workspace) -> Self {
        let each = Goal {
            max_iterations: goal.max_iterations,
            tools: goal.tools.clone(),
            node: goal.node.clone(),
            workspace_of: workspace.holder().cloned(),
            memory: goal.memory.clone().map(|how| Remembering { keep: false, ..how }),
            parallel: goal.parallel,
            ..Goal::default()
        };
        let foreman = TaskGraphExecutor {
            run,
            services,
            each,
            prefix: String::new(),
            starts: usize::MAX,
            growth: MOST_GROWTH,
            changed: BTreeSet::new(),
        };
        Self { foreman, plans: 0, planned: 0, guarded: Vec::new(), failed_checks: Vec::new() }
    }

    /// The title of a task whose check, which a person gave, has passed in no plan.
    pub fn unpassed_check(&self, progress: &Progress<'_>) -> Option<&str> {
        let has_passed = |title: &str| {
            progress.done().any(|done| done.check.is_some() && same_title(&done.title, title))
        };
        self.failed_checks.iter().map(String::as_str).find(|title| !has_passed(title))
    }

    /// The tree of a plan that the agent made, or why it is refused. What an earlier plan got done
    /// stays done, and a task that is planned again keeps its check and its wait.
    pub fn adopt(
        &mut self,
        mut tasks: Vec<NewTask>,
        progress: &Progress<'_>,
    ) -> Result<Tree, String> {
        let room = MOST_PLANNED - self.planned;
        if !(1..=room).contains(&tasks.len()) {
            return Err(match room {
                0 => "no more tasks may be planned; do the rest yourself".into(),
                _ => format!("give 1 to {room} `tasks`, or go on without a plan"),
            });
        }
        if let Some(title) = twice_planned(&tasks) {
            return Err(format!(
                "the task {:?} is there twice",
                ghostswarm_protocol::excerpt(title, 100)
            ));
        }
        for task in &mut tasks {
            for old in self.guarded.iter().filter(|old| same_title(&old.title, &task.title)) {
                task.check = task.check.take().or_else(|| old.check.clone());
                task.wait = (old.status == TaskStatus::Waiting).then_some(true).or(task.wait);
            }
        }
        let mut tree = Tree::default();
        for task in tree.add(tasks).map_err(|error| error.message)?.to_vec() {
            match progress.done().find(|done| same_title(&done.title, &task.title)) {
                Some(done) => {
                    let change = TaskChange {
                        status: Some(TaskStatus::Done),
                        result: done.result.clone(),
                        ..TaskChange::default()
                    };
                    tree.change(&task.id, change).map_err(|error| error.message)?;
                }
                None => self.planned += 1,
            }
        }
        Ok(tree)
    }

    /// Gives what the agent is told of it. A person is asked only when nothing else can go on.
    pub async fn carry_out(
        &mut self,
        plan: Tree,
        progress: &mut Progress<'_>,
    ) -> Result<String, RunError> {
        let is_guarded = |task: &&Task| task.check.is_some() || task.status == TaskStatus::Waiting;
        self.guarded.extend(plan.tasks().iter().filter(is_guarded).cloned());
        progress.replace_plan(plan);
        self.plans += 1;
        self.foreman.prefix = format!("p{}-", self.plans);
        loop {
            let worked = self.foreman.work(progress).await;
            progress.changed.append(&mut self.foreman.changed);
            worked?;
            let Some(task) = progress.plan.awaiting_a_person().next().cloned() else { break };
            let path = format!("{}{}", self.foreman.prefix, task.number);
            let asked =
                json!({"id": task.id, "title": task.title, "description": task.description});
            let consent = self.foreman.run.approval(&path, "task", asked).await?;
            let note = consent.note.map(|note| ghostswarm_protocol::excerpt(&note, 2000));
            let change = match consent.approve {
                true => TaskChange {
                    status: Some(TaskStatus::Pending),
                    result: note,
                    ..TaskChange::default()
                },
                false => {
                    let result = format!("a person refused it. {}", note.unwrap_or_default());
                    TaskChange {
                        status: Some(TaskStatus::Failed),
                        result: Some(result),
                        ..TaskChange::default()
                    }
                }
            };
            progress.edit(|tree, _| tree.change(&task.id, change).map(drop)).await?;
        }
        let (tree, tasks) = (&progress.plan, progress.plan.tasks().len());
        if self.plans == 1 {
            let has_failed = |task: &&Task| {
                task.check.is_some() && !task.status.is_met() && !tree.is_needless(&task.id)
            };
            let failed = tree.tasks().iter().filter(has_failed);
            self.failed_checks = failed.map(|task| task.title.clone()).collect();
        }
        let opening = if tree.is_done() {
            "The plan's tasks are done."
        } else {
            "The plan could not be finished."
        };
        Ok(format!(
            "{opening}\n{}",
            quoted("tool_output", &tree.outline(tasks, RESULT_CHARS / tasks))
        ))
    }
}
