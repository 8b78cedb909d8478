//! Applies a call's changes to a workspace. Files are staged first and moved into place together,
//! so a call that is interrupted changes nothing.

use std::{fs::File, sync::Arc};

use super::{
    conflicts,
    disk::{Disk, Staging},
    error::{CONFLICT, WorkspaceError},
    handle::{Workspace, blocking},
    quota::{Changes, Unsaved},
    tree::{EntryKind, Tree, Version},
};

#[derive(Default)]
pub struct Saved {
    pub changed: Vec<String>,
    pub deleted: Vec<String>,
    pub unsaved: Vec<Unsaved>,
}

pub struct PendingChanges {
    workspace: Workspace,
    changes: Changes,
    /// The versions that the container was given.
    given: Tree,
    /// The versions in `given` that the container has not removed.
    held: Tree,
    unsaved: Vec<Unsaved>,
    staging: Arc<Staging>,
}

impl PendingChanges {
    /// Decides which of the changes to fetch from a container that was `given` these versions.
    pub async fn begin(
        workspace: &Workspace,
        mut changes: Changes,
        given: Tree,
    ) -> Result<Self, WorkspaceError> {
        workspace
            .locked(move |workspace| {
                let mut held = given.clone();
                for path in &changes.removed {
                    held.remove(path);
                }
                let disk = Disk::create(&workspace.folder())?;
                let unsaved =
                    admit(&mut changes, &given, &disk.tree()?, workspace.limit(), Vec::new());
                let (workspace, staging) = (workspace.clone(), Arc::new(disk.staging()?));
                Ok(Self { workspace, changes, given, held, unsaved, staging })
            })
            .await
    }

    /// Whether the workspace accepts all the changes.
    pub fn accepts_all(&self) -> bool {
        self.unsaved.is_empty()
    }

    /// The files to fetch, with their sizes.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let files = self.changes.added.iter().filter(|(_, kind)| **kind != EntryKind::Folder);
        files.map(|(path, kind)| (path.as_str(), kind.size()))
    }

    pub async fn create(&self, path: &str) -> Result<File, WorkspaceError> {
        let (staging, path) = (self.staging.clone(), path.to_owned());
        blocking(move || Ok(staging.create(&path)?)).await
    }

    /// Moves the staged files into place. Returns what was saved, and the stored versions that the
    /// container now holds.
    pub async fn commit(self) -> Result<(Saved, Tree), WorkspaceError> {
        let Self { workspace, mut changes, given, mut held, unsaved, staging } = self;
        let work = move |workspace: &Workspace| {
            let disk = workspace.disk_with(".")?;
            let tree = disk.tree()?;
            let mut saved = Saved { unsaved, ..Default::default() };
            let mut overwritten = Vec::new();
            for (path, _) in changes.added.iter().filter(|(_, kind)| **kind != EntryKind::Folder) {
                if workspace.discover(path, tree.get(path))
                    && !conflicts::extends(&disk, path, staging.open(path)?)?
                {
                    overwritten.push(path.clone());
                }
            }
            // Check again, because other calls may have written while the files were fetched.
            let limit = workspace.limit();
            saved.unsaved.extend(admit(&mut changes, &given, &tree, limit, overwritten));
            // Removals go last where they can, so that a crash in a move leaves both names.
            let replaced = |path: &&String| is_replaced(path, &changes);
            let (first, last): (Vec<_>, Vec<_>) = changes.removed.iter().partition(replaced);
            first.into_iter().try_for_each(|path| disk.remove(path))?;
            for (path, kind) in &changes.added {
                let stored = if *kind == EntryKind::Folder {
                    disk.files.create_dir_all(path).map(|()| Version::FOLDER)?
                } else {
                    saved.changed.push(path.clone());
                    disk.place(&staging, path, kind.is_executable())?
                };
                workspace.note_seen(path, stored);
                held.insert(path.clone(), stored);
            }
            last.into_iter().try_for_each(|path| disk.remove(path))?;
            disk.sync_folders_of(changes.added.keys().chain(&changes.removed).map(|at| &**at))?;
            let was_file = |path: &String| tree.get(path) != Some(&Version::FOLDER);
            saved.deleted = changes.removed.into_iter().rev().filter(was_file).collect();
            Ok((saved, held))
        };
        workspace.locked(work).await
    }
}

/// Removes the changes that cannot be saved, and returns them. `conflicts` lists the paths that are
/// already known to conflict.
fn admit(
    changes: &mut Changes,
    given: &Tree,
    tree: &Tree,
    limit: u64,
    mut conflicts: Vec<String>,
) -> Vec<Unsaved> {
    // The code cannot have meant to replace or delete a version that it never saw.
    let is_newer = |path: &&String| {
        tree.get(*path).is_some_and(|now| *now != Version::FOLDER && given.get(*path) != Some(now))
    };
    conflicts.extend(changes.added.keys().chain(&changes.removed).filter(is_newer).cloned());
    conflicts.sort_unstable();
    conflicts.dedup();
    changes.removed.retain(|path| given.get(path) == tree.get(path));
    let additions = changes.added.len();
    changes.added.retain(|path, _| conflicts.binary_search(path).is_err());
    let conflict = |path| Unsaved { path, reason: CONFLICT.into() };
    let mut unsaved: Vec<_> = conflicts.into_iter().map(conflict).collect();
    if changes.added.len() < additions {
        // A removal may be the other half of a move.
        unsaved.extend(changes.removed.drain(..).map(Unsaved::undone_deletion));
    }
    unsaved.extend(changes.admit(tree, limit));
    unsaved
}

/// Whether something new takes the place of this path, or of a folder around it.
fn is_replaced(path: &str, changes: &Changes) -> bool {
    super::path::folders_of(path).chain([path]).any(|at| changes.added.contains_key(at))
}
