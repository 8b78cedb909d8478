//! The rules. A task's start or end costs only what it changes, so a whole tree takes linear time.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
};

use ghostswarm_protocol::{
    Needs, RunError, RunId, Task, TaskCounts, TaskStatus, abridged, excerpt,
};

use super::{edit::title_key, links::Links};

pub(super) const LONGEST_RESULT: usize = 16_000;
const SHOWN_CHARS: usize = 200;

/// Priority, then index.
type Rank = (Reverse<i64>, usize);

/// An entry for a project's history.
#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub kind: String,
    pub task: Option<String>,
    pub message: String,
}

/// What a store must write to catch up.
#[derive(Debug, Default)]
pub struct Changes {
    pub tasks: Vec<Task>,
    /// By number.
    pub removed: Vec<u32>,
    pub news: Vec<News>,
}

#[derive(Default)]
pub struct Tree {
    /// In the order of their numbers.
    pub(super) tasks: Vec<Task>,
    /// No number is used twice, even if its task is removed.
    pub(super) last_number: u32,
    pub(super) links: Links,
    pub(super) by_title: HashMap<String, usize>,
    /// For each task: its children by status, and how many of its dependencies are not met.
    children: Vec<TaskCounts>,
    unmet: Vec<usize>,
    ready: BTreeSet<Rank>,
    ranks: Vec<Option<Rank>>,
    /// By number.
    pub(super) changed: BTreeSet<u32>,
    pub(super) news: Vec<News>,
}

impl Tree {
    /// From tasks that a tree gave earlier, in the order of their numbers.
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

    /// The ready task of the highest priority. If it has `candidates`, what is due is to `choose`.
    pub fn next(&self) -> Option<&Task> {
        self.ready.first().map(|(_, index)| &self.tasks[*index])
    }

    /// The children among which a task that needs the best has to choose.
    pub fn candidates(&self, id: &str) -> Vec<&Task> {
        let parent = self.index(id).ok().filter(|index| self.follows_children(*index));
        parent.into_iter().flat_map(|parent| self.done_children(parent)).collect()
    }

    /// Tasks that only a person holds up.
    pub fn awaiting_a_person(&self) -> impl Iterator<Item = &Task> {
        let tasks = self.tasks.iter().enumerate();
        tasks
            .filter(|(index, task)| task.status == TaskStatus::Waiting && self.is_open(*index))
            .map(|(_, task)| task)
    }

    /// A `waiting` task that is this one, lies below it, or must end before it can.
    pub fn holder_up(&self, id: &str) -> Result<Option<&Task>, RunError> {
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

    /// A task whose check has yet to pass, and that is this one or lies below it.
    pub fn unchecked(&self, id: &str) -> Result<Option<&Task>, RunError> {
        let mut subtree = self.links.subtree(self.index(id)?).into_iter().map(|at| &self.tasks[at]);
        Ok(subtree.find(|task| task.check.is_some() && !task.status.is_met()))
    }

    /// A task above it has what it needs, so its work would go unused.
    pub fn is_needless(&self, id: &str) -> bool {
        let mut above = self.index(id).into_iter().flat_map(|at| self.links.lineage(at).skip(1));
        above.any(|above| self.tasks[above].status.is_met())
    }

    pub fn is_done(&self) -> bool {
        self.tasks.iter().all(|task| task.parent.is_some() || task.status.is_met())
    }

    /// The tasks that it, or one above it, depends on.
    pub fn prerequisites(&self, id: &str) -> impl Iterator<Item = &Task> {
        let lineage = self.index(id).into_iter().flat_map(|index| self.links.lineage(index));
        lineage.flat_map(|index| &self.links.depends_on[index]).map(|other| &self.tasks[*other])
    }

    pub fn start(&mut self, id: &str, run: RunId) -> Result<(), RunError> {
        let index = self.index(id)?;
        let task = &mut self.tasks[index];
        (task.attempts, task.run_id) = (task.attempts + 1, Some(run));
        self.set(index, TaskStatus::Running);
        Ok(())
    }

    /// Ends a running task with its result, or with why it failed.
    pub fn finish(&mut self, id: &str, result: Result<&str, &str>) -> Result<(), RunError> {
        let index = self.index(id)?;
        let (Ok(text) | Err(text)) = result;
        self.tasks[index].result = Some(abridged(text, LONGEST_RESULT));
        let status = match result {
            Ok(_) => TaskStatus::Done,
            Err(_) if self.is_needless(id) => TaskStatus::Skipped,
            Err(_) => self.after_failure(index),
        };
        self.set(index, status);
        Ok(())
    }

    /// Puts a running task back, since it was stopped through no fault of its own.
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
        let mut changes = Changes { news: std::mem::take(&mut self.news), ..Changes::default() };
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

    pub(super) fn note(&mut self, index: usize, what: &str) {
        let Task { id, number, title, .. } = &self.tasks[index];
        self.changed.insert(*number);
        let (kind, message) = (format!("task_{what}"), excerpt(title, SHOWN_CHARS));
        self.news.push(News { kind, task: Some(id.clone()), message });
    }

    /// Works everything out anew, after the shape has changed.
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
        deepest_first.sort_by_cached_key(|index| Reverse(self.links.lineage(*index).count()));
        deepest_first.into_iter().for_each(|index| self.derive(index));
    }

    pub(super) fn set(&mut self, index: usize, status: TaskStatus) {
        let before = std::mem::replace(&mut self.tasks[index].status, status);
        if before == status {
            return;
        }
        self.note(index, status.as_str());
        if before.is_met() != status.is_met() {
            for dependent in self.links.dependents[index].clone() {
                let unmet = &mut self.unmet[dependent];
                *unmet = if status.is_met() { *unmet - 1 } else { *unmet + 1 };
                if *unmet <= 1 {
                    self.requeue_below(dependent);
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
                let is_unbegun =
                    matches!(self.tasks[below].status, TaskStatus::Pending | TaskStatus::Waiting);
                if is_unbegun && !self.follows_children(below) {
                    self.set(below, TaskStatus::Skipped);
                }
            }
        }
        self.requeue_below(index);
    }

    pub(super) fn follows_children(&self, index: usize) -> bool {
        !self.links.children[index].is_empty() && !self.tasks[index].detached
    }

    /// Gives a parent the status that its children make.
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

    /// `Pending` if it has a fallback to try.
    fn after_failure(&mut self, index: usize) -> TaskStatus {
        let task = &mut self.tasks[index];
        if task.fallback.is_none() || task.fell_back {
            return TaskStatus::Failed;
        }
        (task.fell_back, task.detached) = (true, true);
        self.note(index, "fell_back");
        self.requeue_below(index);
        TaskStatus::Pending
    }

    fn result_of_children(&self, index: usize, status: TaskStatus) -> Option<String> {
        let Task { needs, chosen, .. } = &self.tasks[index];
        let children = self.links.children[index].iter().map(|child| &self.tasks[*child]);
        let mut alike = children.filter(|child| child.status == status && child.result.is_some());
        if status == TaskStatus::Done && *needs != Needs::All {
            return alike
                .find(|child| chosen.as_ref().is_none_or(|id| *id == child.id))?
                .result
                .clone();
        }
        let line = |child: &Task| {
            format!("{}: {}", child.title, child.result.as_deref().unwrap_or_default())
        };
        let lines: Vec<_> = alike.map(line).collect();
        matches!(status, TaskStatus::Done | TaskStatus::Failed)
            .then(|| abridged(&lines.join("\n"), LONGEST_RESULT))
    }

    fn done_children(&self, index: usize) -> impl Iterator<Item = &Task> {
        let children = self.links.children[index].iter().map(|child| &self.tasks[*child]);
        children.filter(|child| child.status == TaskStatus::Done)
    }

    /// Nothing that it depends on is missing, and all above it still want it done.
    fn is_open(&self, index: usize) -> bool {
        let wants_it = |above: usize| {
            self.tasks[above].status == TaskStatus::Pending && !self.tasks[above].detached
        };
        self.links
            .lineage(index)
            .all(|task| self.unmet[task] == 0 && (task == index || wants_it(task)))
    }

    pub(super) fn requeue_below(&mut self, index: usize) {
        self.links.subtree(index).into_iter().for_each(|task| self.requeue(task));
    }

    fn requeue(&mut self, index: usize) {
        if let Some(rank) = self.ranks[index].take() {
            self.ready.remove(&rank);
        }
        let TaskCounts { total, done, failed, skipped, .. } = self.children[index];
        let has_work = !self.follows_children(index) || done + failed + skipped == total;
        if self.tasks[index].status == TaskStatus::Pending && has_work && self.is_open(index) {
            let priorities =
                self.links.lineage(index).map(|task| i64::from(self.tasks[task].priority));
            let rank = (Reverse(priorities.sum()), index);
            self.ranks[index] = Some(rank);
            self.ready.insert(rank);
        }
    }
}
