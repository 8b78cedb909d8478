//! One owner's vectors of one space, and the search for the nearest.
//!
//! A few are compared one by one. Of more, [`sketch`] picks those worth comparing. Of very many,
//! a [`graph`] is built in the background, and what it does not hold yet is scanned.

mod builder;
mod graph;
mod sketch;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::{graph::Graph, table::Table};

/// The sizes at which the way of searching changes.
#[derive(Clone, Copy)]
struct Sizes {
    exact_up_to: usize,
    graph_from: usize,
}

/// An exact scan is kept for as long as it takes a few milliseconds. The graph starts where it
/// becomes quicker than the sketches.
const SIZES: Sizes = Sizes { exact_up_to: 16_000, graph_from: 32_000 };

/// Its methods block, and may be called side by side.
pub struct Index {
    shared: Arc<Shared>,
}

struct Shared(RwLock<State>);

struct State {
    table: Table,
    graph: Option<Box<Graph>>,
    /// Rises when a graph proves useless for these vectors.
    graph_from: usize,
    /// The builder has this index in its queue.
    building: bool,
}

impl Index {
    pub fn new(dimensions: usize) -> Self {
        Self::sized(dimensions, SIZES)
    }

    fn sized(dimensions: usize, Sizes { exact_up_to, graph_from }: Sizes) -> Self {
        let table = Table::new(dimensions, exact_up_to);
        let state = State { table, graph: None, graph_from, building: false };
        Self { shared: Arc::new(Shared(RwLock::new(state))) }
    }

    /// Takes a normalised, finite vector in place of any that `id` had. One of a wrong length is
    /// ignored.
    pub fn add(&self, id: i64, vector: &[f32]) {
        self.change(|table| table.add(id, vector));
    }

    pub fn remove(&self, id: i64) {
        self.change(|table| table.remove(id));
    }

    /// Ids with their cosine to a normalised `query`: the best first, and equals by id.
    pub fn nearest(&self, query: &[f32], k: usize) -> Vec<(i64, f32)> {
        let State { table, graph, .. } = &*self.shared.read();
        if !table.fits(query) {
            return Vec::new();
        }
        let scan = |from| table.candidates(query, k, from..table.slots());
        // The graph may come up short, where what it finds has been removed.
        let by_graph = graph
            .as_ref()
            .filter(|graph| graph.is_trusted())
            .map(|graph| [graph.candidates(query, k), scan(graph.covered())].concat())
            .map(|slots| table.best(query, k, slots))
            .filter(|found| found.len() == k);
        by_graph.unwrap_or_else(|| table.best(query, k, scan(0)))
    }

    pub fn len(&self) -> usize {
        self.shared.read().table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// An estimate of the memory that it holds.
    pub fn bytes(&self) -> usize {
        let State { table, graph, .. } = &*self.shared.read();
        let graph = graph.as_ref().map_or(0, |graph| graph.bytes(table.dimensions()));
        size_of::<Shared>() + table.bytes() + graph
    }

    /// How many of its vectors are in the graph. Vectors without structure get none, so this need
    /// never reach [`Self::len`].
    pub fn indexed(&self) -> usize {
        let State { table, graph, .. } = &*self.shared.read();
        graph.as_ref().map_or(0, |graph| table.live(0..graph.covered()).count())
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut state = self.shared.write();
        change(&mut state.table);
        if state.table.compact() {
            // It knows vectors by their slots, which have moved.
            state.discard_graph();
        }
        if !state.building && state.is_behind() {
            state.building = true;
            builder::grow(Arc::downgrade(&self.shared));
        }
    }
}

impl Shared {
    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_behind(&self) -> bool {
        match &self.graph {
            Some(graph) => graph.covered() < self.table.slots(),
            None => self.table.len() >= self.graph_from,
        }
    }

    fn discard_graph(&mut self) {
        if let Some(graph) = self.graph.take() {
            builder::discard(graph);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.discard_graph();
    }
}
