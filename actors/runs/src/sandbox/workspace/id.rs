//! The identity of a workspace, which is also the name of its folder.

use std::sync::Arc;

use ghostswarm_protocol::Owner;
use sha2::{Digest, Sha256};

/// A workspace's folder below the root: `<owner>/own` or `<owner>/<run>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkspaceId {
    owner: Arc<str>,
    name: Arc<str>,
}

impl WorkspaceId {
    pub(super) fn new(owner: &Owner, name: String) -> Self {
        Self { owner: folder_name(&[&owner.key, owner.user_or_empty()]).into(), name: name.into() }
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }
}

/// Hashes `parts`, so that any text gives a safe file name, even on a disk that ignores case.
pub(super) fn folder_name(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}
