//! `manage_projects` and `manage_tasks`. Neither can start a run, which would have a budget of its
//! own.

use ghostswarm_protocol::{
    NewTask, ProjectChange, RunError, Task, TaskChange, TaskStatus, ToolResult,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
    goal_control::without_checks,
};
use crate::plan::Tree;

const TASKS_SHOWN: usize = 100;
const RESULT_CHARS: usize = 200;
const MAX_ADDED: usize = 50;

/// List, create, show, change or archive the user's lasting projects, or switch the active one.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ManageProjects {
    action: ProjectAction,
    /// The active project by default
    name: Option<String>,
    goal: Option<String>,
    /// A line to add to its notes
    note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ProjectAction {
    List,
    Create,
    Show,
    Update,
    Switch,
    Exit,
    Archive,
}

impl Typed for ManageProjects {
    const NAME: &str = "manage_projects";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Other,
        lasting_change: LastingChange::UnlessActionReads,
    };

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        use ProjectAction::*;
        let (projects, owner) = (&context.services.projects, context.run.owner());
        let Self { action, name, goal, note } = self;
        if action == List {
            return Ok(ToolResult::text(projects.list_as_text(owner).await?));
        }
        if action != Show {
            context.require_root_run()?;
        }
        let mut change = ProjectChange {
            goal,
            active: matches!(action, Create | Switch | Exit).then_some(action != Exit),
            archived: (action == Archive).then_some(true),
            ..ProjectChange::default()
        };
        let id = if action == Create {
            projects
                .create(owner, ProjectChange { name, notes: note, ..change }, Vec::new())
                .await?
                .id
        } else {
            let id = project(context, name).await?;
            if action != Show {
                let notes = projects.open(owner, &id).await?.project.notes;
                change.notes = note.map(|note| format!("{notes}\n{note}").trim().into());
                projects.change(owner, &id, change).await?;
            }
            id
        };
        projects.propagate_taint(context.run, &id, false).await?;
        Ok(ToolResult::text(projects.open(owner, &id).await?.status_text()).with("project_id", id))
    }
}

/// List, add, update or remove a project's tasks. The user starts them with `/project advance`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ManageTasks {
    action: TaskAction,
    /// Its name; the active one by default
    project: Option<String>,
    /// For add
    tasks: Option<Vec<NewTask>>,
    /// For update and remove
    id: Option<String>,
    title: Option<String>,
    priority: Option<i32>,
    depends_on: Option<Vec<String>>,
    status: Option<TaskStatus>,
    result: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TaskAction {
    List,
    Add,
    Update,
    Remove,
}

impl Typed for ManageTasks {
    const NAME: &str = "manage_tasks";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Other,
        lasting_change: LastingChange::UnlessActionReads,
    };

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let (projects, owner) = (&context.services.projects, context.run.owner());
        let Self { action, project: name, tasks, id, title, priority, depends_on, status, result } =
            self;
        let project = project(context, name).await?;
        if action == TaskAction::List {
            projects.propagate_taint(context.run, &project, true).await?;
            let open = projects.open(owner, &project).await?;
            return Ok(ToolResult::text(format!(
                "{}\n{}",
                open.heading(),
                open.tree().outline(TASKS_SHOWN, RESULT_CHARS)
            )));
        }
        context.require_root_run()?;
        if action == TaskAction::Add {
            let single = title.map(|title| NewTask {
                id,
                title,
                priority,
                depends_on,
                ..NewTask::default()
            });
            let tasks = without_checks(tasks.into_iter().flatten().chain(single).collect())?;
            if !(1..=MAX_ADDED).contains(&tasks.len()) {
                return Err(Failure(format!("give 1 to {MAX_ADDED} `tasks`")));
            }
            let added: Vec<_> = projects
                .edit(owner, &project, |tree| {
                    Ok(tree.add(tasks)?.iter().map(|task| task.id.clone()).collect())
                })
                .await?;
            return Ok(ToolResult::text(format!("Added {}.", added.join(", "))));
        }
        let id = id.ok_or(Failure("give the task's `id`".into()))?;
        let change =
            TaskChange { title, priority, depends_on, status, result, ..TaskChange::default() };
        let edited = projects.edit(owner, &project, |tree| {
            if let Some(why) = why_only_a_person_may(tree, &id, action, &change)? {
                return Ok(Err(Failure(why)));
            }
            match action {
                TaskAction::Remove => tree.remove(&id)?,
                _ => drop(tree.change(&id, change)?),
            }
            Ok(Ok(ToolResult::text("Done.")))
        });
        edited.await?
    }
}

/// Returns the reason why only a person may make this change, if it would bypass a check or a wait
/// for a person.
fn why_only_a_person_may(
    tree: &Tree,
    id: &str,
    action: TaskAction,
    TaskChange { status, depends_on, .. }: &TaskChange,
) -> Result<Option<String>, RunError> {
    let ends = action == TaskAction::Remove || status.is_some_and(TaskStatus::is_met);
    let is_dropped = |old: &&String| depends_on.as_ref().is_some_and(|new| !new.contains(old));
    let dropped = tree.get(id)?.depends_on.iter().filter(is_dropped).map(String::as_str);
    for passed in (ends || status.is_some()).then_some(id).into_iter().chain(dropped) {
        if let Some(Task { id, .. }) = tree.blocking_task(passed)? {
            let ask = format!("ask the user to type `/project task go {id}`");
            return Ok(Some(format!("task `{id}` waits for a person, so {ask}")));
        }
    }
    let unchecked_task = tree.unchecked_task(id)?.filter(|_| ends);
    Ok(unchecked_task.map(|Task { id, .. }| {
        format!("task `{id}` has a check that has yet to pass; only the user can overrule that")
    }))
}

/// Returns the id of the named project, or else of the one in whose folder the run works, or else
/// of the active one.
async fn project(context: &Context<'_>, name: Option<String>) -> Result<String, Failure> {
    let (projects, owner) = (&context.services.projects, context.run.owner());
    match (name, context.workspace.project()) {
        (Some(name), _) => Ok(projects.find(owner, Some(&name)).await?),
        (None, Some(id)) if !context.run.id().is_root() => Ok(id.into()),
        (None, _) => {
            projects.active(owner).await?.ok_or(Failure("no project is active, so name one".into()))
        }
    }
}
