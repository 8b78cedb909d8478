//! The one thread that builds every index's graph, a step for each in turn.
//!
//! An index whose step panics is never queued again, and what its graph lacks is scanned.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock, Weak, mpsc},
    thread,
};

use super::{Shared, State, graph::Graph};

const SLOTS_A_STEP: usize = 32;

enum Job {
    Grow(Weak<Shared>),
    Discard(Box<Graph>),
}

/// Bounded, as an index has at most one job of each kind in it.
static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, inbox) = mpsc::channel();
    let work = move || {
        for job in inbox {
            let _ = catch_unwind(AssertUnwindSafe(|| match job {
                Job::Grow(index) if index.upgrade().is_some_and(|index| step(&index)) => {
                    grow(index)
                }
                Job::Grow(_) => {}
                Job::Discard(graph) => drop(graph),
            }));
        }
    };
    if let Err(error) = thread::Builder::new().name("vector-index".into()).spawn(work) {
        tracing::warn!("large memories will be searched more slowly: no thread started: {error}");
    }
    jobs
});

pub(super) fn grow(index: Weak<Shared>) {
    let _ = JOBS.send(Job::Grow(index));
}

/// Freeing a large graph takes too long to do under a lock, or on an arbiter.
pub(super) fn discard(graph: Box<Graph>) {
    let _ = JOBS.send(Job::Discard(graph));
}

/// Says whether there may be more to do. The slow part holds no lock.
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
        let end = state.table.slots().min(graph.covered() + SLOTS_A_STEP);
        (Arc::clone(&graph.points), graph.plan(&state.table, end), end)
    };
    planned.iter().for_each(|point| points.insert(point));

    let state = &mut *index.write();
    // Only this thread makes graphs, so one that is still there is the same.
    if let Some(graph) = &mut state.graph {
        graph.cover(end, trial);
        if graph.is_hopeless() {
            state.graph_from = 2 * state.table.len().max(state.graph_from);
            state.discard_graph();
        }
    }
    true
}
