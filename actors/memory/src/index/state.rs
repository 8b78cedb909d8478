//! The state of an index, which its searches share with the graph builder.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{background, graph::Graph, table::Table};

pub(super) struct Shared(pub RwLock<State>);

pub(super) struct State {
    pub table: Table,
    pub graph: Option<Box<Graph>>,
    /// The size at which a graph is built. It rises when a graph proves too inaccurate for these
    /// vectors.
    pub graph_from: usize,
    /// The builder has this index in its queue.
    pub building: bool,
}

impl Shared {
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    pub fn is_behind(&self) -> bool {
        match &self.graph {
            Some(graph) => graph.covered() < self.table.slots(),
            None => self.table.len() >= self.graph_from,
        }
    }

    pub fn discard_graph(&mut self) {
        if let Some(graph) = self.graph.take() {
            // Freeing a large graph takes too long to do under a lock or on an actor's thread.
            background::run(move || drop(graph));
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.discard_graph();
    }
}
