//! The nearest-neighbour index of one owner's vectors from one embedding model.
//!
//! A small index is scanned exactly. In a larger one, [`sketch`] shortlists the vectors to compare.
//! For a very large one, an HNSW [`graph`] is built in the background, and the vectors that it does
//! not hold yet are scanned.

mod background;
mod builder;
mod dot_product;
mod graph;
mod sketch;
mod state;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, RwLock};

use self::{
    state::{Shared, State},
    table::Table,
};

/// The numbers of vectors at which the search method changes.
#[derive(Clone, Copy)]
struct Sizes {
    exact_up_to: usize,
    graph_from: usize,
}

/// The exact scan is used while it takes only a few milliseconds. The graph is used from the size
/// at which it becomes faster than the sketches.
const SIZES: Sizes = Sizes { exact_up_to: 16_000, graph_from: 32_000 };

/// A vector index. Its methods block, and may be called concurrently.
pub struct Index {
    shared: Arc<Shared>,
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

    /// Adds a normalised, finite vector, replacing any that `id` had. A vector of the wrong length
    /// is ignored.
    pub fn add(&self, id: i64, vector: &[f32]) {
        self.change(|table| table.add(id, vector));
    }

    pub fn remove(&self, id: i64) {
        self.change(|table| table.remove(id));
    }

    /// Returns the `k` ids nearest to a normalised `query`, with their cosines, best first. Ties
    /// are ordered by id.
    pub fn nearest(&self, query: &[f32], k: usize) -> Vec<(i64, f32)> {
        let State { table, graph, .. } = &*self.shared.read();
        if !table.fits(query) {
            return Vec::new();
        }
        let scan = |from| table.candidates(query, k, from..table.slots());
        // Fall back to a full scan if the graph yields fewer than `k`, which happens when its
        // results have been removed.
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

    /// Estimates the bytes that the index occupies.
    pub fn bytes(&self) -> usize {
        let State { table, graph, .. } = &*self.shared.read();
        let graph = graph.as_ref().map_or(0, |graph| graph.bytes(table.dimensions()));
        size_of::<Shared>() + table.bytes() + graph
    }

    /// Counts the vectors that are in the graph. Unstructured vectors get no graph, so the count
    /// may never reach [`Self::len`].
    pub fn indexed(&self) -> usize {
        let State { table, graph, .. } = &*self.shared.read();
        graph.as_ref().map_or(0, |graph| table.live(0..graph.covered()).count())
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut state = self.shared.write();
        change(&mut state.table);
        if state.table.compact() {
            // The graph refers to vectors by slot, and compaction has moved the slots.
            state.discard_graph();
        }
        if !state.building && state.is_behind() {
            state.building = true;
            builder::grow(Arc::downgrade(&self.shared));
        }
    }
}
