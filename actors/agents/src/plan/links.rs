//! Resolves the parent and dependency links between tasks, and refuses links that could never be
//! executed, such as a cycle.

use std::{collections::HashMap, iter::successors};

use ghostswarm_protocol::{Needs, RunError, Task, excerpt};
use petgraph::{
    algo::{astar, kosaraju_scc},
    graph::{DiGraph, NodeIndex},
};

pub(super) const MAX_DEPTH: usize = 16;
/// The most children that a task with `needs: best` may have, since all their results must fit in
/// one prompt.
const MAX_CANDIDATES: usize = 12;
const MAX_CYCLE_CHARS: usize = 2000;

/// The links between tasks. Every task is identified by its index in the list.
#[derive(Default)]
pub(super) struct Links {
    pub by_id: HashMap<String, usize>,
    pub parent: Vec<Option<usize>>,
    pub children: Vec<Vec<usize>>,
    pub depends_on: Vec<Vec<usize>>,
    pub dependents: Vec<Vec<usize>>,
}

impl Links {
    pub fn of(tasks: &[Task]) -> Result<Self, RunError> {
        let lists = || vec![Vec::new(); tasks.len()];
        let mut links =
            Self { children: lists(), depends_on: lists(), dependents: lists(), ..Self::default() };
        for (index, Task { id, .. }) in tasks.iter().enumerate() {
            if links.by_id.insert(id.clone(), index).is_some() {
                return Err(RunError::invalid("id", format!("two tasks have the id `{id}`")));
            }
        }
        for (index, task) in tasks.iter().enumerate() {
            let find = |field: &str, id: &String| {
                links.by_id.get(id).copied().ok_or_else(|| {
                    let (own, id) = (&task.id, excerpt(id, 80));
                    RunError::invalid(
                        field,
                        format!("`{field}` of task `{own}` names `{id}`, and no task has that id"),
                    )
                })
            };
            let parent = task.parent.as_ref().map(|id| find("parent", id)).transpose()?;
            links.parent.push(parent);
            parent.into_iter().for_each(|parent| links.children[parent].push(index));
            for id in &task.depends_on {
                let other = find("depends_on", id)?;
                links.depends_on[index].push(other);
                links.dependents[other].push(index);
            }
        }
        tasks
            .iter()
            .zip(&links.children)
            .try_for_each(|(task, child_count)| check_children(task, child_count.len()))?;
        if let Some(cycle) = links.cycle() {
            let ids: Vec<_> = cycle.into_iter().map(|index| tasks[index].id.as_str()).collect();
            let path = excerpt(&ids.join(" -> "), MAX_CYCLE_CHARS);
            return Err(RunError::invalid(
                "depends_on",
                format!("the tasks form a cycle, in which each waits for the next: {path}"),
            ));
        }
        match (0..tasks.len())
            .find(|index| links.self_and_ancestors(*index).nth(MAX_DEPTH).is_some())
        {
            Some(index) => Err(RunError::invalid(
                "parent",
                format!("task `{}` lies more than {MAX_DEPTH} levels deep", tasks[index].id),
            )),
            None => Ok(links),
        }
    }

    /// Returns the task and then its ancestors, nearest first.
    pub fn self_and_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        successors(Some(index), |index| self.parent[*index])
    }

    /// Returns the task and its descendants, with parents before their children.
    pub fn subtree(&self, index: usize) -> Vec<usize> {
        let (mut all, mut next) = (vec![index], 0);
        while let Some(&parent) = all.get(next) {
            all.extend(&self.children[parent]);
            next += 1;
        }
        all
    }

    /// Returns the tasks on a cycle, if there is one. A task's start and its end are separate nodes
    /// of the graph, because a child starts after its parent and ends before it. An edge points to
    /// what must happen first.
    fn cycle(&self) -> Option<Vec<usize>> {
        let (start, end) = (|task| NodeIndex::new(2 * task), |task| NodeIndex::new(2 * task + 1));
        let mut graph = DiGraph::<(), ()>::new();
        for (task, (parent, others)) in self.parent.iter().zip(&self.depends_on).enumerate() {
            graph.extend_with_edges([(end(task), start(task))]);
            graph.extend_with_edges(others.iter().map(|other| (start(task), end(*other))));
            if let Some(parent) = *parent {
                graph.extend_with_edges([(start(task), start(parent)), (end(parent), end(task))]);
            }
        }
        let own_parent = (0..self.parent.len()).find(|task| self.parent[*task] == Some(*task));
        let Some(component) =
            kosaraju_scc(&graph).into_iter().find(|component| component.len() > 1)
        else {
            return own_parent.map(|task| vec![task, task]);
        };
        let first = *component.iter().min()?;
        let leads_back = |node| graph.contains_edge(node, first);
        let (_, nodes) = astar(&graph, first, leads_back, |_| 1, |_| 0)?;
        let mut path: Vec<_> = nodes.into_iter().map(|node| node.index() / 2).collect();
        path.dedup();
        if path.len() == 1 || path.last() != path.first() {
            path.push(path[0]);
        }
        Some(path)
    }
}

fn check_children(
    Task { id, check, needs, .. }: &Task,
    child_count: usize,
) -> Result<(), RunError> {
    if child_count > 0 && check.is_some() {
        let why = format!(
            "task `{id}` cannot have both parts and a `check`, since it does no work of its own; put the check on a task that depends on it"
        );
        return Err(RunError::invalid("check", why));
    }
    if child_count > MAX_CANDIDATES && *needs == Needs::Best {
        let why = format!("task `{id}` can choose the best of at most {MAX_CANDIDATES} parts");
        return Err(RunError::invalid("needs", why));
    }
    Ok(())
}
