//! Adds, changes and removes tasks. An edit that is refused leaves the tree as it was.

use std::collections::HashSet;

use ghostswarm_protocol::{
    FollowUp, Needs, NewTask, RunError, RunId, Task, TaskChange, TaskStatus, excerpt,
};

use super::{Tree, links::Links, title::title_key, tree::MAX_RESULT_BYTES};

const MAX_TASKS: usize = 10_000;
const MAX_DEPENDENCIES: usize = 1000;
const MAX_ID_BYTES: usize = 64;
const MAX_TITLE_BYTES: usize = 2000;
const MAX_CHECK_BYTES: usize = 200_000;
/// The maximum number of tasks that one result may add.
const MAX_FOLLOW_UPS_PER_RESULT: usize = 5;

impl Tree {
    /// Adds all of the tasks or none, and returns them. The new tasks may refer to each other in
    /// any order.
    pub fn add(&mut self, new: Vec<NewTask>) -> Result<&[Task], RunError> {
        let (old, first) = (self.tasks.len(), self.last_number + 1);
        if old + new.len() > MAX_TASKS {
            return Err(RunError::invalid(
                "tasks",
                format!("there may be at most {MAX_TASKS} tasks"),
            ));
        }
        let named: HashSet<_> = new.iter().filter_map(|task| task.id.clone()).collect();
        let mut free_ids = (first..)
            .map(|number| format!("t{number}"))
            .filter(|id| !named.contains(id) && !self.links.by_id.contains_key(id));
        let made = new.into_iter().zip(first..).map(|(mut task, number)| {
            task.id = task.id.or_else(|| free_ids.next());
            numbered(task, number)
        });
        let made: Vec<_> = made.collect();
        made.iter().try_for_each(|task| self.admit(task))?;
        self.tasks.extend(made);
        let links = Links::of(&self.tasks).inspect_err(|_| self.tasks.truncate(old))?;
        for index in old..self.tasks.len() {
            self.last_number += 1;
            self.record_event(index, "added");
            self.attach(links.parent[index]);
        }
        self.rebuild(links);
        Ok(&self.tasks[old..])
    }

    pub fn change(&mut self, id: &str, change: TaskChange) -> Result<&Task, RunError> {
        let index = self.index_if_idle(id)?;
        let TaskChange {
            title,
            description,
            parent,
            depends_on,
            priority,
            needs,
            fallback,
            check,
            status,
            result,
        } = change;
        if status == Some(TaskStatus::Running) {
            return Err(RunError::invalid("status", "only advancing makes a task `running`"));
        }
        let (old, unless_empty) =
            (self.tasks[index].clone(), |text: String| Some(text).filter(|text| !text.is_empty()));
        let task = Task {
            title: title.unwrap_or(old.title),
            description: description.unwrap_or(old.description),
            parent: parent.map_or(old.parent, unless_empty),
            depends_on: depends_on.unwrap_or(old.depends_on),
            priority: priority.unwrap_or(old.priority),
            needs: needs.unwrap_or(old.needs),
            fallback: fallback.map_or(old.fallback, unless_empty),
            check: check.or(old.check).filter(|check| !check.command.is_empty()),
            result: result.or(old.result),
            ..old
        };
        let moved = task.parent != self.tasks[index].parent;
        if moved {
            self.admit(&task)?
        } else {
            validate(&task)?
        }
        let old = std::mem::replace(&mut self.tasks[index], task);
        let links = Links::of(&self.tasks).inspect_err(|_| self.tasks[index] = old)?;
        self.record_event(index, "changed");
        self.attach(links.parent[index].filter(|_| moved));
        self.rebuild(links);
        status.into_iter().for_each(|status| self.override_status(index, status));
        Ok(&self.tasks[index])
    }

    /// Removes a task and its descendants, unless another task depends on one of them.
    pub fn remove(&mut self, id: &str) -> Result<(), RunError> {
        let removed = self.links.subtree(self.index(id)?);
        let removed_set: HashSet<_> = removed.iter().copied().collect();
        for index in &removed {
            self.index_if_idle(&self.tasks[*index].id)?;
            if let Some(other) =
                self.links.dependents[*index].iter().find(|other| !removed_set.contains(other))
            {
                let (other, id) = (&self.tasks[*other].id, &self.tasks[*index].id);
                return Err(RunError::conflict(format!(
                    "task `{other}` depends on `{id}`; change that first, or skip the task"
                )));
            }
        }
        removed.into_iter().for_each(|index| self.record_event(index, "removed"));
        let mut indexes = 0..;
        self.tasks.retain(|_| indexes.next().is_some_and(|index| !removed_set.contains(&index)));
        Links::of(&self.tasks).map(|links| self.rebuild(links))
    }

    /// Applies the follow-ups that the result of the running task `id` asks for. A known title only
    /// gets its new priority, and at most `limit` new tasks are added. Returns the number added.
    pub fn follow_up(
        &mut self,
        id: &str,
        run: &RunId,
        asked: &[FollowUp],
        limit: usize,
    ) -> Result<usize, RunError> {
        // Follow-ups go under the nearest ancestor that needs all its children. Under an `any` or
        // `best` parent they would count as further alternatives.
        let needs_all = |ancestor: &usize| {
            self.tasks[*ancestor].needs == Needs::All && self.follows_children(*ancestor)
        };
        let parent = self
            .links
            .self_and_ancestors(self.index(id)?)
            .skip(1)
            .find(needs_all)
            .map(|ancestor| self.tasks[ancestor].id.clone());
        let mut added = 0;
        for FollowUp { title, priority } in asked {
            match (self.by_title.get(&title_key(title)).copied(), *priority) {
                (Some(known), Some(priority))
                    if self.tasks[known].status == TaskStatus::Pending
                        && self.tasks[known].priority != priority =>
                {
                    self.tasks[known].priority = priority;
                    self.record_event(known, "reordered");
                    self.requeue_subtree(known);
                }
                (None, priority) if added < limit.min(MAX_FOLLOW_UPS_PER_RESULT) => {
                    let task = NewTask {
                        title: title.clone(),
                        priority,
                        parent: parent.clone(),
                        depends_on: Some(vec![id.into()]),
                        ..NewTask::default()
                    };
                    if self.add(vec![task]).is_ok() {
                        self.tasks
                            .last_mut()
                            .into_iter()
                            .for_each(|task| task.added_by = Some(run.clone()));
                        added += 1;
                    }
                }
                _ => {}
            }
        }
        Ok(added)
    }

    /// Sets a status by hand. Setting `pending` also resets the task's failed descendants.
    fn override_status(&mut self, index: usize, status: TaskStatus) {
        let reopens = status == TaskStatus::Pending;
        for task in self.links.subtree(index).into_iter().rev() {
            if task == index || (reopens && self.tasks[task].status == TaskStatus::Failed) {
                (self.tasks[task].detached, self.tasks[task].fell_back) = (!reopens, false);
                self.changed.insert(self.tasks[task].number);
                if self.follows_children(task) {
                    self.derive(task)
                } else {
                    self.set(task, status)
                }
                self.requeue_subtree(task);
            }
        }
    }

    /// Makes a task that gains a child derive its status from its children, unless the task is
    /// waiting for approval.
    fn attach(&mut self, parent: Option<usize>) {
        if let Some(parent) = parent.map(|parent| &mut self.tasks[parent]) {
            parent.detached = parent.status == TaskStatus::Waiting;
            self.changed.insert(parent.number);
        }
    }

    /// Returns the index of a task, or a conflict if the task is running.
    fn index_if_idle(&self, id: &str) -> Result<usize, RunError> {
        let index = self.index(id)?;
        if self.tasks[index].status == TaskStatus::Running {
            return Err(RunError::conflict(format!(
                "task `{id}` is running; wait for it, or cancel its run"
            )));
        }
        Ok(index)
    }

    /// Validates a new or moved task, whose parent must not be running.
    fn admit(&self, task: &Task) -> Result<(), RunError> {
        let known_parent =
            task.parent.as_ref().filter(|parent| self.links.by_id.contains_key(*parent));
        known_parent.map(|parent| self.index_if_idle(parent)).transpose()?;
        validate(task)
    }
}

fn numbered(new: NewTask, number: u32) -> Task {
    let waits = new.wait == Some(true);
    Task {
        id: new.id.unwrap_or_default(),
        number,
        title: new.title,
        description: new.description.unwrap_or_default(),
        parent: new.parent.filter(|parent| !parent.is_empty()),
        depends_on: new.depends_on.unwrap_or_default(),
        priority: new.priority.unwrap_or_default(),
        needs: new.needs.unwrap_or_default(),
        fallback: new.fallback.filter(|fallback| !fallback.trim().is_empty()),
        check: new.check,
        status: if waits { TaskStatus::Waiting } else { TaskStatus::Pending },
        detached: waits,
        ..Task::default()
    }
}

fn validate(task: &Task) -> Result<(), RunError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    let is_long = |text: Option<&String>| text.is_some_and(|text| text.len() > MAX_RESULT_BYTES);
    let refuse = |field: &str, why: String| {
        Err(RunError::invalid(
            field,
            format!("`{field}` of task `{}` {why}", excerpt(&task.id, MAX_ID_BYTES)),
        ))
    };
    if !(1..=MAX_ID_BYTES).contains(&task.id.len())
        || !task.id.bytes().all(is_plain)
        || task.id.starts_with('.')
    {
        return refuse(
            "id",
            format!("must be 1 to {MAX_ID_BYTES} letters, digits, `_`, `-` or `.`"),
        );
    }
    if task.title.trim().is_empty() || task.title.len() > MAX_TITLE_BYTES {
        return refuse(
            "title",
            format!("must have 1 to {MAX_TITLE_BYTES} bytes; `description` holds more"),
        );
    }
    if task.depends_on.len() > MAX_DEPENDENCIES {
        return refuse(
            "depends_on",
            format!(
                "may name at most {MAX_DEPENDENCIES} tasks; put them under a parent, and name that"
            ),
        );
    }
    if task
        .check
        .as_ref()
        .is_some_and(|check| ghostswarm_protocol::to_json(check).len() > MAX_CHECK_BYTES)
    {
        return refuse("check", format!("may have at most {MAX_CHECK_BYTES} bytes"));
    }
    let texts = [
        ("description", Some(&task.description)),
        ("fallback", task.fallback.as_ref()),
        ("result", task.result.as_ref()),
    ];
    match texts.into_iter().find(|(_, text)| is_long(*text)) {
        Some((field, _)) => refuse(field, format!("may have at most {MAX_RESULT_BYTES} bytes")),
        None => Ok(()),
    }
}
