//! One arbiter a core, handed out in turn.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use actix::{Arbiter, ArbiterHandle};

#[derive(Clone)]
pub(crate) struct Arbiters {
    handles: Arc<[ArbiterHandle]>,
    next: Arc<AtomicUsize>,
}

impl Arbiters {
    /// The calling thread's arbiter, and new ones up to `count`.
    pub fn start(count: usize) -> Self {
        let more = (1..count).map(|_| Arbiter::new().handle());
        Self {
            handles: std::iter::once(Arbiter::current()).chain(more).collect(),
            next: Arc::default(),
        }
    }

    pub fn next(&self) -> &ArbiterHandle {
        &self.handles[self.next.fetch_add(1, Ordering::Relaxed) % self.handles.len()]
    }
}
