//! One user of a workspace at a time, at no cost for workspaces that are not in use.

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

pub(super) struct Held<'a> {
    locks: &'a Locks,
    ids: Vec<WorkspaceId>,
}

impl Locks {
    /// Blocks. It takes all of `ids` or none, so two holders cannot wait for each other.
    pub fn hold(&self, ids: Vec<WorkspaceId>) -> Held<'_> {
        self.released
            .wait_while(lock(&self.held), |held| ids.iter().any(|id| held.contains(id)))
            .unwrap_or_else(PoisonError::into_inner)
            .extend(ids.iter().cloned());
        Held { locks: self, ids }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        lock(&self.locks.held).retain(|id| !self.ids.contains(id));
        self.locks.released.notify_all();
    }
}
