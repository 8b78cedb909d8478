//! The task tree and its scheduling rules. Starting or ending a task updates only the tasks that it
//! affects, so executing a whole tree takes linear time.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
};

use ghostswarm_protocol::{
    Needs, RunError, RunId, Task, TaskCounts, TaskStatus, abridged, excerpt,
};

use super::{links::Links, title::title_key};

pub(super) const MAX_RESULT_BYTES: usize = 16_000;
const EVENT_TITLE_CHARS: usize = 200;

/// The order of the ready queue: the highest priority first, and then the lowest index.
type Rank = (Reverse<i64>, usize);

/// An entry for a project's history.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskEvent {
    pub kind: String,
    pub task: Option<String>,
    pub message: String,
}

/// The changes since the last `Tree::take_changes`, which the store has yet to write.
#[derive(Debug, Default)]
pub struct Changes {
    pub tasks: Vec<Task>,
    /// The numbers of the removed tasks.
    pub removed: Vec<u32>,
    pub events: Vec<TaskEvent>,
}

#[derive(Default)]
pub struct Tree {
    /// The tasks, in the order of their numbers.
    pub(super) tasks: Vec<Task>,
    /// The highest number given out. No number is used twice, even if its task is removed.
    pub(super) last_number: u32,
    pub(super) links: Links,
    pub(super) by_title: HashMap<String, usize>,
    /// For each task, the number of its children in each status.
    children: Vec<TaskCounts>,
    /// For each task, the number of its dependencies that are not met.
    unmet: Vec<usize>,
    ready: BTreeSet<Rank>,
    /// For each task, its entry in `ready`, if it has one.
    ranks: Vec<Option<Rank>>,
    /// The numbers of the tasks that changed since the last `take_changes`.
    pub(super) changed: BTreeSet<u32>,
    pub(super) events: Vec<TaskEvent>,
}

impl Tree {
    /// Rebuilds a tree from stored tasks, which must be in the order of their numbers. New tasks
    /// are numbered above `retired_number`, so that a removed task's number is not reused.
    pub fn restore(tasks: Vec<Task>, retired_number: u32) -> Result<Self, RunError> {
        let links = Links::of(&tasks)?;
        let last_number = tasks.last().map_or(0, |last| last.number).max(retired_number);
        let mut tree = Self { tasks, last_number, ..Self::default() };
        tree.rebuild(links);
        Ok(tree)
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub fn get(&self, id: &str) -> Result<&Task, RunError> {
        self.index(id).map(|index| &self.tasks[index])
    }

    /// Returns the ready task of the highest priority. If that task has `candidates`, the caller
    /// must `choose` one instead of starting it.
    pub fn next(&self) -> Option<&Task> {
        self.ready.first().map(|(_, index)| &self.tasks[*index])
    }

    /// Returns the finished children among which a task with `needs: best` has to choose.
    pub fn candidates(&self, id: &str) -> Vec<&Task> {
        let parent = self.index(id).ok().filter(|index| self.follows_children(*index));
        parent.into_iter().flat_map(|parent| self.done_children(parent)).collect()
    }

    /// Returns the tasks that could run as soon as a person approves them.
    pub fn awaiting_approval(&self) -> impl Iterator<Item = &Task> {
        let tasks = self.tasks.iter().enumerate();
        tasks
            .filter(|(index, task)| task.status == TaskStatus::Waiting && self.is_unblocked(*index))
            .map(|(_, task)| task)
    }

    /// Returns a `waiting` task that blocks task `id`: the task itself, a descendant, or a task
    /// that one of those depends on, directly or not.
    pub fn blocking_task(&self, id: &str) -> Result<Option<&Task>, RunError> {
        let (mut next, mut seen) = (vec![self.index(id)?], HashSet::new());
        while let Some(index) = next.pop() {
            match self.tasks[index].status {
                TaskStatus::Waiting => return Ok(Some(&self.tasks[index])),
                status if status.is_met() || !seen.insert(index) => {}
                _ => next
                    .extend(self.links.children[index].iter().chain(&self.links.depends_on[index])),
            }
        }
        Ok(None)
    }

    /// Returns a task whose check has yet to pass, among task `id` and its descendants.
    pub fn unchecked_task(&self, id: &str) -> Result<Option<&Task>, RunError> {
        let mut subtree = self.links.subtree(self.index(id)?).into_iter().map(|at| &self.tasks[at]);
        Ok(subtree.find(|task| task.check.is_some() && !task.status.is_met()))
    }

    /// Whether an ancestor of the task is already done or skipped, so that the task's work would go
    /// unused.
    pub fn is_unneeded(&self, id: &str) -> bool {
        let mut ancestors =
            self.index(id).into_iter().flat_map(|at| self.links.self_and_ancestors(at).skip(1));
        ancestors.any(|ancestor| self.tasks[ancestor].status.is_met())
    }

    pub fn is_done(&self) -> bool {
        self.tasks.iter().all(|task| task.parent.is_some() || task.status.is_met())
    }

    /// Returns the tasks that task `id` or one of its ancestors depends on.
    pub fn prerequisites(&self, id: &str) -> impl Iterator<Item = &Task> {
        let indexes =
            self.index(id).into_iter().flat_map(|index| self.links.self_and_ancestors(index));
        indexes.flat_map(|index| &self.links.depends_on[index]).map(|other| &self.tasks[*other])
    }

    pub fn start(&mut self, id: &str, run: RunId) -> Result<(), RunError> {
        let index = self.index(id)?;
        let task = &mut self.tasks[index];
        (task.attempts, task.run_id) = (task.attempts + 1, Some(run));
        self.set(index, TaskStatus::Running);
        Ok(())
    }

    /// Ends a running task with its result, or with the reason why it failed.
    pub fn finish(&mut self, id: &str, result: Result<&str, &str>) -> Result<(), RunError> {
        let index = self.index(id)?;
        let (Ok(text) | Err(text)) = result;
        self.tasks[index].result = Some(abridged(text, MAX_RESULT_BYTES));
        let status = match result {
            Ok(_) => TaskStatus::Done,
            Err(_) if self.is_unneeded(id) => TaskStatus::Skipped,
            Err(_) => self.after_failure(index),
        };
        self.set(index, status);
        Ok(())
    }

    /// Makes a running task pending again, after it was stopped for a reason outside itself.
    pub fn release(&mut self, id: &str) -> Result<(), RunError> {
        self.index(id).map(|index| self.set(index, TaskStatus::Pending))
    }

    pub fn choose(&mut self, id: &str, child: &str) -> Result<(), RunError> {
        let index = self.index(id)?;
        self.tasks[index].chosen = Some(child.into());
        self.derive(index);
        Ok(())
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes =
            Changes { events: std::mem::take(&mut self.events), ..Changes::default() };
        for number in std::mem::take(&mut self.changed) {
            match self.tasks.binary_search_by_key(&number, |task| task.number) {
                Ok(index) => changes.tasks.push(self.tasks[index].clone()),
                Err(_) => changes.removed.push(number),
            }
        }
        changes
    }

    pub(super) fn index(&self, id: &str) -> Result<usize, RunError> {
        self.links.by_id.get(id).copied().ok_or_else(|| RunError::not_found("task", id))
    }

    /// Marks a task as changed, and records the event `task_<what>` for it.
    pub(super) fn record_event(&mut self, index: usize, what: &str) {
        let Task { id, number, title, .. } = &self.tasks[index];
        self.changed.insert(*number);
        let (kind, message) = (format!("task_{what}"), excerpt(title, EVENT_TITLE_CHARS));
        self.events.push(TaskEvent { kind, task: Some(id.clone()), message });
    }

    /// Recomputes all derived state after tasks or links were added, changed or removed.
    pub(super) fn rebuild(&mut self, links: Links) {
        let (tasks, status) = (&self.tasks, |index: &usize| self.tasks[*index].status);
        let count = |children: &Vec<usize>| {
            let mut counts = TaskCounts::default();
            children.iter().for_each(|child| counts.add(status(child), 1));
            counts
        };
        let unmet =
            |others: &Vec<usize>| others.iter().filter(|other| !status(other).is_met()).count();
        self.children = links.children.iter().map(count).collect();
        self.unmet = links.depends_on.iter().map(unmet).collect();
        self.by_title = tasks.iter().map(|task| title_key(&task.title)).zip(0..).collect();
        (self.ready, self.ranks, self.links) = (BTreeSet::new(), vec![None; tasks.len()], links);

        let mut deepest_first: Vec<_> = (0..self.tasks.len()).collect();
        deepest_first
            .sort_by_cached_key(|index| Reverse(self.links.self_and_ancestors(*index).count()));
        deepest_first.into_iter().for_each(|index| self.derive(index));
    }

    /// Sets a task's status, and updates its dependents, ancestors and descendants.
    pub(super) fn set(&mut self, index: usize, status: TaskStatus) {
        let before = std::mem::replace(&mut self.tasks[index].status, status);
        if before == status {
            return;
        }
        self.record_event(index, status.as_str());
        if before.is_met() != status.is_met() {
            for dependent in self.links.dependents[index].clone() {
                let unmet = &mut self.unmet[dependent];
                *unmet = if status.is_met() { *unmet - 1 } else { *unmet + 1 };
                if *unmet <= 1 {
                    self.requeue_subtree(dependent);
                }
            }
        }
        if let Some(parent) = self.links.parent[index] {
            *self.children[parent].of(before) -= 1;
            *self.children[parent].of(status) += 1;
            self.derive(parent);
        }
        if status.is_met() {
            for below in self.links.subtree(index).into_iter().skip(1) {
                let is_unstarted =
                    matches!(self.tasks[below].status, TaskStatus::Pending | TaskStatus::Waiting);
                if is_unstarted && !self.follows_children(below) {
                    self.set(below, TaskStatus::Skipped);
                }
            }
        }
        self.requeue_subtree(index);
    }

    /// Whether the task's status is derived from its children, so that it does no work of its own.
    pub(super) fn follows_children(&self, index: usize) -> bool {
        !self.links.children[index].is_empty() && !self.tasks[index].detached
    }

    /// Derives a parent's status from the statuses of its children.
    pub(super) fn derive(&mut self, index: usize) {
        if self.follows_children(index) {
            let TaskCounts { total, done, failed, skipped, .. } = self.children[index];
            let (task, all_ended) = (&mut self.tasks[index], done + failed + skipped == total);
            task.chosen.take_if(|_| !all_ended);
            let status = match task.needs {
                Needs::All if failed > 0 => TaskStatus::Failed,
                Needs::Any if done > 0 => TaskStatus::Done,
                _ if !all_ended => TaskStatus::Pending,
                Needs::Best if done > 1 && task.chosen.is_none() => TaskStatus::Pending,
                _ if done > 0 => TaskStatus::Done,
                _ if failed > 0 => TaskStatus::Failed,
                _ => TaskStatus::Skipped,
            };
            if status != task.status {
                self.tasks[index].result = self.result_of_children(index, status);
                let status =
                    if status == TaskStatus::Failed { self.after_failure(index) } else { status };
                self.set(index, status);
            }
        }
        self.requeue(index);
    }

    /// Returns the status of a task that has just failed: `Pending` if it has a fallback to try,
    /// and `Failed` otherwise.
    fn after_failure(&mut self, index: usize) -> TaskStatus {
        let task = &mut self.tasks[index];
        if task.fallback.is_none() || task.fell_back {
            return TaskStatus::Failed;
        }
        (task.fell_back, task.detached) = (true, true);
        self.record_event(index, "fell_back");
        self.requeue_subtree(index);
        TaskStatus::Pending
    }

    fn result_of_children(&self, index: usize, status: TaskStatus) -> Option<String> {
        let Task { needs, chosen, .. } = &self.tasks[index];
        let children = self.links.children[index].iter().map(|child| &self.tasks[*child]);
        let mut matching =
            children.filter(|child| child.status == status && child.result.is_some());
        if status == TaskStatus::Done && *needs != Needs::All {
            return matching
                .find(|child| chosen.as_ref().is_none_or(|id| *id == child.id))?
                .result
                .clone();
        }
        let line = |child: &Task| {
            format!("{}: {}", child.title, child.result.as_deref().unwrap_or_default())
        };
        let lines: Vec<_> = matching.map(line).collect();
        matches!(status, TaskStatus::Done | TaskStatus::Failed)
            .then(|| abridged(&lines.join("\n"), MAX_RESULT_BYTES))
    }

    fn done_children(&self, index: usize) -> impl Iterator<Item = &Task> {
        let children = self.links.children[index].iter().map(|child| &self.tasks[*child]);
        children.filter(|child| child.status == TaskStatus::Done)
    }

    /// Whether the dependencies of the task and of its ancestors are met, and every ancestor still
    /// needs its children to run.
    fn is_unblocked(&self, index: usize) -> bool {
        let needs_children = |ancestor: usize| {
            self.tasks[ancestor].status == TaskStatus::Pending && !self.tasks[ancestor].detached
        };
        self.links
            .self_and_ancestors(index)
            .all(|task| self.unmet[task] == 0 && (task == index || needs_children(task)))
    }

    pub(super) fn requeue_subtree(&mut self, index: usize) {
        self.links.subtree(index).into_iter().for_each(|task| self.requeue(task));
    }

    fn requeue(&mut self, index: usize) {
        if let Some(rank) = self.ranks[index].take() {
            self.ready.remove(&rank);
        }
        let TaskCounts { total, done, failed, skipped, .. } = self.children[index];
        let has_work = !self.follows_children(index) || done + failed + skipped == total;
        if self.tasks[index].status == TaskStatus::Pending && has_work && self.is_unblocked(index) {
            let priorities = self
                .links
                .self_and_ancestors(index)
                .map(|task| i64::from(self.tasks[task].priority));
            let rank = (Reverse(priorities.sum()), index);
            self.ranks[index] = Some(rank);
            self.ready.insert(rank);
        }
    }
}
