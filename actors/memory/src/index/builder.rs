//! Builds the graphs of indexes on the background thread, one step of each index in turn.
//!
//! An index whose step panics is never queued again, and the vectors that its graph lacks are
//! scanned.

use std::sync::{Arc, Weak};

use super::{
    background,
    graph::Graph,
    state::{Shared, State},
};

const SLOTS_PER_STEP: usize = 32;

/// Queues steps for an index until its graph is complete or the index is dropped.
pub(super) fn grow(index: Weak<Shared>) {
    background::run(move || {
        if index.upgrade().is_some_and(|index| step(&index)) {
            grow(index);
        }
    });
}

/// Adds the next few vectors to the graph, and returns whether more may remain. The slow insertion
/// holds no lock.
fn step(index: &Shared) -> bool {
    let trial = {
        let State { table, graph, .. } = &*index.read();
        graph.as_ref().and_then(|graph| graph.trial(table))
    };
    let (points, planned, end) = {
        let state = &mut *index.write();
        state.building = state.is_behind();
        if !state.building {
            return false;
        }
        let graph = state.graph.get_or_insert_with(|| Box::new(Graph::new()));
        let end = state.table.slots().min(graph.covered() + SLOTS_PER_STEP);
        (Arc::clone(&graph.points), graph.plan(&state.table, end), end)
    };
    planned.iter().for_each(|point| points.insert(point));

    let state = &mut *index.write();
    // Only this thread creates graphs, so a graph that is still present is the one that was just
    // extended.
    if let Some(graph) = &mut state.graph {
        graph.cover(end, trial);
        if graph.is_unusable() {
            state.graph_from = 2 * state.table.len().max(state.graph_from);
            state.discard_graph();
        }
    }
    true
}
