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

    /// The one for the thing with this number, and its index. Index 0 is the calling thread's.
    pub fn at(&self, number: usize) -> (usize, &ArbiterHandle) {
        let index = number % self.handles.len();
        (index, &self.handles[index])
    }

    pub fn next(&self) -> &ArbiterHandle {
        self.at(self.next.fetch_add(1, Ordering::Relaxed)).1
    }
}
