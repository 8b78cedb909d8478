//! Which changes a workspace takes. These are decisions only; nothing here touches the disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Shape, Tree, WorkspaceError, bytes_in,
    path::{self, BELOW_FILE, IS_FOLDER},
};
use crate::sandbox::Unsaved;

/// Files and folders in one workspace.
pub const MAX_ENTRIES: usize = 10_000;

/// What a container says that the code did. Any of it may be a lie.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    pub(super) removed: Vec<String>,
    /// New or changed.
    pub(super) added: BTreeMap<String, Shape>,
    /// Links, pipes, sockets, and names that are not UTF-8.
    pub(super) unfit: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty() && self.unfit.is_empty()
    }

    /// Keeps the changes that `tree` can take, and gives the rest. If any addition is refused, so
    /// is every removal: it may be the other half of a move.
    pub(super) fn admit(&mut self, tree: &Tree, limit: u64) -> Vec<Unsaved> {
        // Backwards, so that a folder is empty when its turn comes.
        self.removed.sort_unstable_by(|a, b| b.cmp(a));
        let mut room = Room::new(tree, limit);
        self.removed.retain(|path| room.remove(path));
        let mut refused = self.refused_by(room);
        let mut kept = Vec::new();
        if !refused.is_empty() && !self.removed.is_empty() {
            kept = std::mem::take(&mut self.removed);
            refused = self.refused_by(Room::new(tree, limit));
        }
        for file in &refused {
            self.added.remove(&file.path);
        }
        refused.extend(kept.into_iter().map(Unsaved::undone_deletion));
        refused.extend(self.unfit.drain(..).map(|path| Unsaved {
            path,
            reason: "only plain files and folders with UTF-8 names are kept".into(),
        }));
        refused
    }

    fn refused_by(&self, mut room: Room) -> Vec<Unsaved> {
        let mut added: Vec<_> = self.added.iter().collect();
        // Least growth first, so that one huge file does not cost the small ones their place.
        added.sort_by_key(|(path, shape)| i128::from(shape.size()) - i128::from(room.size(path)));
        let refusal = |(path, shape): (&String, &Shape)| {
            let error = path::check_normal(path).and_then(|()| room.put(path, *shape)).err()?;
            let reason = match error {
                WorkspaceError::BadPath { why, .. } => why.into(),
                other => other.to_string(),
            };
            Some(Unsaved { path: path.clone(), reason })
        };
        added.into_iter().filter_map(refusal).collect()
    }
}

/// A workspace as it would be after some changes.
pub(super) struct Room {
    shapes: BTreeMap<String, Shape>,
    bytes: u64,
    limit: u64,
}

impl Room {
    pub fn new(tree: &Tree, limit: u64) -> Self {
        let shapes = tree.iter().map(|(path, stored)| (path.clone(), stored.shape)).collect();
        Self { shapes, bytes: bytes_in(tree), limit }
    }

    pub fn put(&mut self, path: &str, shape: Shape) -> Result<(), WorkspaceError> {
        let is_file = |path| matches!(self.shapes.get(path), Some(Shape::File { .. }));
        if path::folders_of(path).any(is_file) || (shape == Shape::Folder && is_file(path)) {
            return Err(path::bad(path, BELOW_FILE));
        }
        if shape != Shape::Folder && self.has_contents(path) {
            return Err(path::bad(path, IS_FOLDER));
        }
        let new = path::folders_of(path).chain([path]).filter(|at| !self.shapes.contains_key(*at));
        let entries = self.shapes.len() + new.count();
        let bytes = (self.bytes - self.size(path)).saturating_add(shape.size());
        // A workspace that is over a lowered limit may still shrink.
        if bytes > self.limit.max(self.bytes) || entries > MAX_ENTRIES.max(self.shapes.len()) {
            return Err(WorkspaceError::Full { limit: self.limit });
        }
        self.bytes = bytes;
        self.shapes.extend(path::folders_of(path).map(|folder| (folder.into(), Shape::Folder)));
        self.shapes.insert(path.into(), shape);
        Ok(())
    }

    /// False unless it is a file or an empty folder.
    fn remove(&mut self, path: &str) -> bool {
        self.bytes -= self.size(path);
        !self.has_contents(path) && self.shapes.remove(path).is_some()
    }

    fn size(&self, path: &str) -> u64 {
        self.shapes.get(path).map_or(0, |shape| shape.size())
    }

    fn has_contents(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        self.shapes.range(inside.clone()..).next().is_some_and(|(at, _)| at.starts_with(&inside))
    }
}
