//! Adding, changing and removing tasks. An edit that is refused leaves the tree as it was.

use std::collections::HashSet;

use ghostswarm_protocol::{
    FollowUp, Needs, NewTask, RunError, RunId, Task, TaskChange, TaskStatus, excerpt,
};

use super::{Tree, links::Links, tree::LONGEST_RESULT};

pub const MOST_TASKS: usize = 10_000;
const MOST_DEPENDENCIES: usize = 1000;
const LONGEST_ID: usize = 64;
const LONGEST_TITLE: usize = 2000;
const LONGEST_CHECK: usize = 200_000;
/// Of what one result asks for.
const MOST_FOLLOW_UPS: usize = 5;

/// Whether they differ only in case, spacing and punctuation between words.
pub fn same_title(one: &str, other: &str) -> bool {
    title_key(one) == title_key(other)
}

pub(super) fn title_key(title: &str) -> String {
    let words = title
        .split_whitespace()
        .map(|word| word.trim_matches(['.', ',', '!', '?', ':', ';', '"', '\'']));
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}

impl Tree {
    /// Adds all or none, and gives them. They may name each other in any order.
    pub fn add(&mut self, new: Vec<NewTask>) -> Result<&[Task], RunError> {
        let (old, first) = (self.tasks.len(), self.last_number + 1);
        if old + new.len() > MOST_TASKS {
            return Err(RunError::invalid(
                "tasks",
                format!("there may be at most {MOST_TASKS} tasks"),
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
            self.note(index, "added");
            self.attach(links.parent[index]);
        }
        self.rebuild(links);
        Ok(&self.tasks[old..])
    }

    pub fn change(&mut self, id: &str, change: TaskChange) -> Result<&Task, RunError> {
        let index = self.idle(id)?;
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
        self.note(index, "changed");
        self.attach(links.parent[index].filter(|_| moved));
        self.rebuild(links);
        status.into_iter().for_each(|status| self.overrule(index, status));
        Ok(&self.tasks[index])
    }

    /// Removes a task and all below it, unless another depends on one of them.
    pub fn remove(&mut self, id: &str) -> Result<(), RunError> {
        let doomed = self.links.subtree(self.index(id)?);
        let is_doomed: HashSet<_> = doomed.iter().copied().collect();
        for index in &doomed {
            self.idle(&self.tasks[*index].id)?;
            if let Some(other) =
                self.links.dependents[*index].iter().find(|other| !is_doomed.contains(other))
            {
                let (other, id) = (&self.tasks[*other].id, &self.tasks[*index].id);
                return Err(RunError::conflict(format!(
                    "task `{other}` depends on `{id}`; change that first, or skip the task"
                )));
            }
        }
        doomed.into_iter().for_each(|index| self.note(index, "removed"));
        let mut indexes = 0..;
        self.tasks.retain(|_| indexes.next().is_some_and(|index| !is_doomed.contains(&index)));
        Links::of(&self.tasks).map(|links| self.rebuild(links))
    }

    /// Takes up what the result of the running task `id` asks for: a title that is known is only
    /// given its new priority, and at most `room` others are added. Gives how many were.
    pub fn follow_up(
        &mut self,
        id: &str,
        run: &RunId,
        asked: &[FollowUp],
        room: usize,
    ) -> Result<usize, RunError> {
        // Beside a task that is one of several ways, they would count as more ways.
        let is_a_sum =
            |above: &usize| self.tasks[*above].needs == Needs::All && self.follows_children(*above);
        let parent = self
            .links
            .lineage(self.index(id)?)
            .skip(1)
            .find(is_a_sum)
            .map(|above| self.tasks[above].id.clone());
        let mut added = 0;
        for FollowUp { title, priority } in asked {
            match (self.by_title.get(&title_key(title)).copied(), *priority) {
                (Some(known), Some(priority))
                    if self.tasks[known].status == TaskStatus::Pending
                        && self.tasks[known].priority != priority =>
                {
                    self.tasks[known].priority = priority;
                    self.note(known, "reordered");
                    self.requeue_below(known);
                }
                (None, priority) if added < room.min(MOST_FOLLOW_UPS) => {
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

    /// A person's word. `pending` starts afresh what has failed, below the task too.
    fn overrule(&mut self, index: usize, status: TaskStatus) {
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
                self.requeue_below(task);
            }
        }
    }

    /// A task that gets a child follows its children from then on, once no person holds it up.
    fn attach(&mut self, parent: Option<usize>) {
        if let Some(parent) = parent.map(|parent| &mut self.tasks[parent]) {
            parent.detached = parent.status == TaskStatus::Waiting;
            self.changed.insert(parent.number);
        }
    }

    fn idle(&self, id: &str) -> Result<usize, RunError> {
        let index = self.index(id)?;
        if self.tasks[index].status == TaskStatus::Running {
            return Err(RunError::conflict(format!(
                "task `{id}` is running; wait for it, or cancel its run"
            )));
        }
        Ok(index)
    }

    fn admit(&self, task: &Task) -> Result<(), RunError> {
        let known_parent =
            task.parent.as_ref().filter(|parent| self.links.by_id.contains_key(*parent));
        known_parent.map(|parent| self.idle(parent)).transpose()?;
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
    let is_long = |text: Option<&String>| text.is_some_and(|text| text.len() > LONGEST_RESULT);
    let refuse = |field: &str, why: String| {
        Err(RunError::invalid(
            field,
            format!("`{field}` of task `{}` {why}", excerpt(&task.id, LONGEST_ID)),
        ))
    };
    if !(1..=LONGEST_ID).contains(&task.id.len())
        || !task.id.bytes().all(is_plain)
        || task.id.starts_with('.')
    {
        return refuse("id", format!("must be 1 to {LONGEST_ID} letters, digits, `_`, `-` or `.`"));
    }
    if task.title.trim().is_empty() || task.title.len() > LONGEST_TITLE {
        return refuse(
            "title",
            format!("must have 1 to {LONGEST_TITLE} bytes; `description` holds more"),
        );
    }
    if task.depends_on.len() > MOST_DEPENDENCIES {
        return refuse(
            "depends_on",
            format!(
                "may name at most {MOST_DEPENDENCIES} tasks; put them under a parent, and name that"
            ),
        );
    }
    if task
        .check
        .as_ref()
        .is_some_and(|check| ghostswarm_protocol::to_json(check).len() > LONGEST_CHECK)
    {
        return refuse("check", format!("may have at most {LONGEST_CHECK} bytes"));
    }
    let texts = [
        ("description", Some(&task.description)),
        ("fallback", task.fallback.as_ref()),
        ("result", task.result.as_ref()),
    ];
    match texts.into_iter().find(|(_, text)| is_long(*text)) {
        Some((field, _)) => refuse(field, format!("may have at most {LONGEST_RESULT} bytes")),
        None => Ok(()),
    }
}
