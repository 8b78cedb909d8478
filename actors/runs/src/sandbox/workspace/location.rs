//! Where workspaces are stored: the root that they share, and each one's place below it.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
};

use super::{id::WorkspaceId, locks::Locks};

pub(super) struct Root {
    pub path: PathBuf,
    /// The size limit of each workspace, in bytes.
    pub limit: AtomicU64,
    pub locks: Locks,
}

#[derive(Clone)]
pub(super) struct Location {
    pub root: Arc<Root>,
    pub id: WorkspaceId,
}

impl Location {
    pub fn folder(&self) -> PathBuf {
        self.root.path.join(self.id.owner()).join(self.id.name())
    }
}
