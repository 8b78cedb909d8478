//! Validates and executes a goal's plans. A plan is a task tree that lives in the run's memory, and
//! is rebuilt when the run is replayed.

use std::collections::BTreeSet;

use ghostswarm_protocol::{
    Goal, MemoryOptions, Needs, NewTask, RunError, Task, TaskChange, TaskStatus, quoted,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};
use serde_json::json;

use super::{
    progress::Progress,
    task_graph::{MAX_FOLLOW_UPS_PER_RUN, TaskGraphExecutor, TreeStore},
};
use crate::{
    plan::{Tree, same_title},
    services::Services,
};

/// The maximum number of tasks in a plan that comes with the request.
const MAX_REQUESTED_TASKS: usize = 200;
/// The maximum number of tasks in all the plans that the agent makes, taken together.
const MAX_PLANNED_TASKS: usize = 30;
/// The total length of the task results that the agent is shown after a plan.
const RESULT_CHARS: usize = 24_000;

pub(super) struct Planner<'a> {
    executor: TaskGraphExecutor<'a>,
    /// The number of plans that have been started.
    plans: u32,
    pub history: PlanHistory,
}

/// What a goal's earlier plans mean for its next one.
#[derive(Default)]
pub(super) struct PlanHistory {
    /// The number of tasks that the agent has planned so far.
    planned: usize,
    /// The tasks of earlier plans that had a check or waited for approval, as they were before they
    /// ran.
    guarded: Vec<Task>,
    /// The titles of the first plan's tasks that were needed and whose checks did not pass.
    failed_checks: Vec<String>,
}

/// Builds the tree of a plan that comes with the request.
pub(super) fn requested_plan(tasks: &[NewTask]) -> Result<Tree, RunError> {
    if tasks.len() > MAX_REQUESTED_TASKS {
        return Err(RunError::invalid(
            "tasks",
            format!("a goal may have {MAX_REQUESTED_TASKS} `tasks`; a project holds more"),
        ));
    }
    let mut tree = Tree::default();
    tree.add(tasks.to_vec())?;
    Ok(tree)
}

/// Returns the title of a task that is listed twice. Alternatives under an `any` or `best` parent
/// may be identical, because each is a separate sample.
fn duplicate_title(tasks: &[NewTask]) -> Option<&str> {
    let is_alternative = |task: &NewTask| {
        let parent = tasks.iter().find(|other| other.id.is_some() && other.id == task.parent);
        parent.is_some_and(|parent| parent.needs.unwrap_or_default() != Needs::All)
    };
    let is_duplicate = |one: &NewTask, other: &NewTask| {
        same_title(&one.title, &other.title)
            && (&one.description, &one.parent, &one.depends_on)
                == (&other.description, &other.parent, &other.depends_on)
    };
    let has_duplicate = |(at, task): &(usize, &NewTask)| {
        !is_alternative(task) && tasks[..*at].iter().any(|earlier| is_duplicate(earlier, task))
    };
    tasks.iter().enumerate().find(has_duplicate).map(|(_, task)| task.title.as_str())
}

impl<'a> Planner<'a> {
    pub fn new(run: &'a Run, services: &'a Services, goal: &Goal, workspace: &Workspace) -> Self {
        let task_template = Goal {
            max_iterations: goal.max_iterations,
            tools: goal.tools.clone(),
            node: goal.node.clone(),
            workspace_of: workspace.holder().cloned(),
            memory: goal.memory.clone().map(|options| MemoryOptions { keep: false, ..options }),
            parallel: goal.parallel,
            ..Goal::default()
        };
        let executor = TaskGraphExecutor {
            run,
            services,
            task_template,
            prefix: String::new(),
            starts_left: usize::MAX,
            follow_ups_left: MAX_FOLLOW_UPS_PER_RUN,
            changed: BTreeSet::new(),
        };
        Self { executor, plans: 0, history: PlanHistory::default() }
    }

    /// Executes a plan, and returns the report that the agent is shown. A person is asked for
    /// approval only when no other task can run.
    pub async fn execute(
        &mut self,
        plan: Tree,
        progress: &mut Progress<'_>,
    ) -> Result<String, RunError> {
        self.history.record_guarded(&plan);
        progress.replace_plan(plan);
        self.plans += 1;
        self.executor.prefix = format!("p{}-", self.plans);
        loop {
            let outcome = self.executor.work(progress).await;
            progress.changed.append(&mut self.executor.changed);
            outcome?;
            let Some(task) = progress.plan.awaiting_approval().next().cloned() else { break };
            let path = format!("{}{}", self.executor.prefix, task.number);
            let arguments =
                json!({"id": task.id, "title": task.title, "description": task.description});
            let decision = self.executor.run.approval(&path, "task", arguments).await?;
            let note = decision.note.map(|note| ghostswarm_protocol::excerpt(&note, 2000));
            let change = match decision.approve {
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
            self.history.record_failed_checks(tree);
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

impl PlanHistory {
    /// Returns the title of a task whose check, which a person gave, has not passed in any plan.
    pub fn unpassed_check(&self, progress: &Progress<'_>) -> Option<&str> {
        let has_passed = |title: &str| {
            progress.done().any(|done| done.check.is_some() && same_title(&done.title, title))
        };
        self.failed_checks.iter().map(String::as_str).find(|title| !has_passed(title))
    }

    /// Builds the tree of a plan that the agent made, or returns why the plan is refused. Tasks
    /// that an earlier plan completed stay done, and a task that is planned again keeps its check
    /// and its need for approval.
    pub fn adopt(
        &mut self,
        mut tasks: Vec<NewTask>,
        progress: &Progress<'_>,
    ) -> Result<Tree, String> {
        let tasks_left = MAX_PLANNED_TASKS - self.planned;
        if !(1..=tasks_left).contains(&tasks.len()) {
            return Err(match tasks_left {
                0 => "no more tasks may be planned; do the rest yourself".into(),
                _ => format!("give 1 to {tasks_left} `tasks`, or go on without a plan"),
            });
        }
        if let Some(title) = duplicate_title(&tasks) {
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

    fn record_guarded(&mut self, plan: &Tree) {
        let is_guarded = |task: &&Task| task.check.is_some() || task.status == TaskStatus::Waiting;
        self.guarded.extend(plan.tasks().iter().filter(is_guarded).cloned());
    }

    fn record_failed_checks(&mut self, tree: &Tree) {
        let has_failed = |task: &&Task| {
            task.check.is_some() && !task.status.is_met() && !tree.is_unneeded(&task.id)
        };
        let failed = tree.tasks().iter().filter(has_failed);
        self.failed_checks = failed.map(|task| task.title.clone()).collect();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn tasks(list: Value) -> Vec<NewTask> {
        serde_json::from_value(list).unwrap()
    }

    fn numbered_tasks(count: usize) -> Vec<NewTask> {
        (0..count).map(|n| NewTask { title: format!("part {n}"), ..NewTask::default() }).collect()
    }

    fn finish_next(tree: &mut Tree, result: Result<&str, &str>) {
        let id = tree.next().unwrap().id.clone();
        tree.start(&id, "run".into()).unwrap();
        tree.finish(&id, result).unwrap();
    }

    #[test]
    fn a_task_may_be_repeated_only_as_an_alternative() {
        for (needs, expected) in [("all", Some("Draft!")), ("any", None), ("best", None)] {
            let plan = tasks(json!([
                {"id": "p", "title": "Write", "needs": needs},
                {"title": "draft", "parent": "p"},
                {"title": "Draft!", "parent": "p"},
            ]));
            assert_eq!(duplicate_title(&plan), expected, "{needs}");
        }
    }

    #[test]
    fn plans_have_a_limit_on_their_tasks() {
        assert!(requested_plan(&numbered_tasks(MAX_REQUESTED_TASKS)).is_ok());
        assert!(requested_plan(&numbered_tasks(MAX_REQUESTED_TASKS + 1)).is_err());

        let (goal, mut history) = (Goal::default(), PlanHistory::default());
        let progress = Progress::new(&goal, |_| {});
        let mut refusal = |count| history.adopt(numbered_tasks(count), &progress).err();
        assert!(refusal(0).unwrap().starts_with("give 1 to 30 `tasks`"));
        assert_eq!(refusal(20), None);
        assert!(refusal(11).unwrap().starts_with("give 1 to 10 `tasks`"));
        assert_eq!(refusal(10), None);
        assert!(refusal(1).unwrap().starts_with("no more tasks"));
    }

    #[test]
    fn a_new_plan_keeps_finished_work_checks_and_approvals() {
        let (goal, mut history) = (Goal::default(), PlanHistory::default());
        let mut progress = Progress::new(&goal, |_| {});
        progress.plan = requested_plan(&tasks(json!([
            {"title": "fetch"},
            {"title": "build", "check": {"command": "make test"}},
            {"title": "send it", "wait": true},
        ])))
        .unwrap();
        history.record_guarded(&progress.plan);
        finish_next(&mut progress.plan, Ok("the data"));
        finish_next(&mut progress.plan, Err("the check failed"));
        history.record_failed_checks(&progress.plan);
        assert_eq!(history.unpassed_check(&progress), Some("build"));

        let again =
            json!([{"title": "Fetch"}, {"title": "Build"}, {"title": "Send it", "wait": false}]);
        let plan = history.adopt(tasks(again), &progress).unwrap();
        let [fetch, build, send] = plan.tasks() else { panic!("the plan has three tasks") };
        assert_eq!((fetch.status, fetch.result.as_deref()), (TaskStatus::Done, Some("the data")));
        assert_eq!(build.check.as_ref().unwrap().command, "make test");
        assert_eq!((send.status, history.planned), (TaskStatus::Waiting, 2));

        progress.replace_plan(plan);
        finish_next(&mut progress.plan, Ok("built"));
        assert_eq!(history.unpassed_check(&progress), None);
    }
}
