//! One actix arbiter for each core, handed out round-robin.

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
    /// Takes the calling thread's arbiter, and starts new ones until there are `count`.
    pub fn start(count: usize) -> Self {
        let more = (1..count).map(|_| Arbiter::new().handle());
        Self {
            handles: std::iter::once(Arbiter::current()).chain(more).collect(),
            next: Arc::default(),
        }
    }

    /// Returns the index and the handle of the arbiter for this number. Index 0 is the thread that
    /// called [`Self::start`].
    pub fn at(&self, number: usize) -> (usize, &ArbiterHandle) {
        let index = number % self.handles.len();
        (index, &self.handles[index])
    }

    pub fn next(&self) -> &ArbiterHandle {
        self.at(self.next.fetch_add(1, Ordering::Relaxed)).1
    }
}
