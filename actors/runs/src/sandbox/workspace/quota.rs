//! Decides which changes fit a workspace's limits. Nothing here touches the disk.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{
    error::WorkspaceError,
    path::{self, BELOW_FILE, IS_FOLDER},
    tree::{EntryKind, MAX_ENTRIES, Tree, bytes_in},
};

/// Whether the platform's usual file system takes names that differ only in case for one file.
const IGNORES_CASE: bool = cfg!(any(target_os = "macos", windows));
const SAME_BUT_FOR_CASE: &str =
    "another name differs from it only in case, which this file system cannot tell apart";

/// A change that the code made and that was not saved to the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsaved {
    /// The path `.` stands for all of the call's changes.
    pub path: String,
    pub reason: String,
}

impl Unsaved {
    pub(super) fn undone_deletion(path: String) -> Self {
        let reason = "its deletion was undone, because other changes could not be saved";
        Self { path, reason: reason.into() }
    }
}

/// The changes that a container reports. The report is untrusted.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    pub(super) removed: Vec<String>,
    /// The entries that are new or changed.
    pub(super) added: BTreeMap<String, EntryKind>,
    /// Links, pipes, sockets, and names that are not UTF-8.
    #[serde(rename = "unfit")]
    pub(super) unsupported: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty() && self.unsupported.is_empty()
    }

    /// Keeps the changes that fit `tree`, and returns the rest. If any addition is refused, so is
    /// every removal, because a removal may be the other half of a move.
    pub(super) fn admit(&mut self, tree: &Tree, limit: u64) -> Vec<Unsaved> {
        // Reverse order removes a folder's contents before the folder.
        self.removed.sort_unstable_by(|a, b| b.cmp(a));
        let mut quota = Quota::new(tree, limit);
        self.removed.retain(|path| quota.remove(path));
        let mut refused = self.refused_by(quota);
        let mut kept = Vec::new();
        if !refused.is_empty() && !self.removed.is_empty() {
            kept = std::mem::take(&mut self.removed);
            refused = self.refused_by(Quota::new(tree, limit));
        }
        for file in &refused {
            self.added.remove(&file.path);
        }
        refused.extend(kept.into_iter().map(Unsaved::undone_deletion));
        refused.extend(self.unsupported.drain(..).map(|path| Unsaved {
            path,
            reason: "only plain files and folders with UTF-8 names are kept".into(),
        }));
        refused
    }

    fn refused_by(&self, mut quota: Quota) -> Vec<Unsaved> {
        let mut added: Vec<_> = self.added.iter().collect();
        // Add the smallest growth first, so that one huge file does not crowd out the small ones.
        added.sort_by_key(|(path, kind)| i128::from(kind.size()) - i128::from(quota.size(path)));
        let refusal = |(path, kind): (&String, &EntryKind)| {
            let error = path::check_normalized(path).and_then(|()| quota.put(path, *kind)).err()?;
            let reason = match error {
                WorkspaceError::BadPath { why, .. } => why.into(),
                other => other.to_string(),
            };
            Some(Unsaved { path: path.clone(), reason })
        };
        added.into_iter().filter_map(refusal).collect()
    }
}

/// Tracks a workspace's entries and size through a series of changes, and refuses those that do not
/// fit.
pub(super) struct Quota {
    kinds: BTreeMap<String, EntryKind>,
    /// Each path by its lower case, where the file system ignores case. A removed path stays here,
    /// because removing it after its other spelling was written would delete the new file.
    spellings: Option<HashMap<String, String>>,
    bytes: u64,
    limit: u64,
}

impl Quota {
    pub fn new(tree: &Tree, limit: u64) -> Self {
        Self::on_file_system(tree, limit, IGNORES_CASE)
    }

    fn on_file_system(tree: &Tree, limit: u64, ignores_case: bool) -> Self {
        let kinds = tree.iter().map(|(path, stored)| (path.clone(), stored.kind)).collect();
        let spellings = || tree.keys().map(|path| (path.to_lowercase(), path.clone())).collect();
        Self { kinds, spellings: ignores_case.then(spellings), bytes: bytes_in(tree), limit }
    }

    pub fn put(&mut self, path: &str, kind: EntryKind) -> Result<(), WorkspaceError> {
        let is_file = |path| matches!(self.kinds.get(path), Some(EntryKind::File { .. }));
        if path::folders_of(path).any(is_file) || (kind == EntryKind::Folder && is_file(path)) {
            return Err(path::bad(path, BELOW_FILE));
        }
        if kind != EntryKind::Folder && self.has_contents(path) {
            return Err(path::bad(path, IS_FOLDER));
        }
        if let Some(spellings) = &mut self.spellings {
            for at in path::folders_of(path).chain([path]) {
                if spellings.entry(at.to_lowercase()).or_insert_with(|| at.into()) != at {
                    return Err(path::bad(path, SAME_BUT_FOR_CASE));
                }
            }
        }
        let new = path::folders_of(path).chain([path]).filter(|at| !self.kinds.contains_key(*at));
        let entries = self.kinds.len() + new.count();
        let bytes = (self.bytes - self.size(path)).saturating_add(kind.size());
        // A workspace that is over a lowered limit may still shrink.
        if bytes > self.limit.max(self.bytes) || entries > MAX_ENTRIES.max(self.kinds.len()) {
            return Err(WorkspaceError::Full { limit: self.limit });
        }
        self.bytes = bytes;
        self.kinds.extend(path::folders_of(path).map(|folder| (folder.into(), EntryKind::Folder)));
        self.kinds.insert(path.into(), kind);
        Ok(())
    }

    /// Removes a file or an empty folder, and returns false for any other path.
    fn remove(&mut self, path: &str) -> bool {
        self.bytes -= self.size(path);
        !self.has_contents(path) && self.kinds.remove(path).is_some()
    }

    fn size(&self, path: &str) -> u64 {
        self.kinds.get(path).map_or(0, |kind| kind.size())
    }

    fn has_contents(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        self.kinds.range(inside.clone()..).next().is_some_and(|(at, _)| at.starts_with(&inside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_case_is_ignored_a_second_spelling_cannot_replace_a_file() {
        let file = EntryKind::File { size: 1, executable: false };
        for ignores_case in [false, true] {
            let mut quota = Quota::on_file_system(&Tree::new(), 100, ignores_case);
            assert!(quota.put("Data/a.csv", file).is_ok() && quota.put("Data/a.csv", file).is_ok());
            assert_eq!(quota.put("Data/A.csv", file).is_err(), ignores_case);
            assert_eq!(quota.put("data/b.csv", file).is_err(), ignores_case);
        }
    }
}
