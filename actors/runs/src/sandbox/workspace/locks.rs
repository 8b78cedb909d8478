//! A lock for each workspace, which takes no memory while the workspace is not in use.

use std::{
    collections::HashSet,
    sync::{Condvar, Mutex, PoisonError},
};

use ghostswarm_protocol::lock;

use super::WorkspaceId;

#[derive(Default)]
pub(super) struct Locks {
    held: Mutex<HashSet<WorkspaceId>>,
    released: Condvar,
}

pub(super) struct LockGuard<'a> {
    locks: &'a Locks,
    ids: Vec<WorkspaceId>,
}

impl Locks {
    /// Blocks until it can lock all of `ids` at once, so that two callers cannot deadlock.
    pub fn lock_all(&self, ids: Vec<WorkspaceId>) -> LockGuard<'_> {
        self.released
            .wait_while(lock(&self.held), |held| ids.iter().any(|id| held.contains(id)))
            .unwrap_or_else(PoisonError::into_inner)
            .extend(ids.iter().cloned());
        LockGuard { locks: self, ids }
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        lock(&self.locks.held).retain(|id| !self.ids.contains(id));
        self.locks.released.notify_all();
    }
}
