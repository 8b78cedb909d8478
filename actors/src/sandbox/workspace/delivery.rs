//! A call's changes on their way into a workspace. Files are staged first and placed together, so
//! a call that is cut short changes nothing.

use std::{fs::File, sync::Arc};

use super::{
    Changes, Shape, Stored, Tree, Workspace, WorkspaceError, blocking,
    disk::{Disk, Staging},
};
use crate::sandbox::Unsaved;

#[derive(Default)]
pub struct Saved {
    pub changed: Vec<String>,
    pub deleted: Vec<String>,
    pub unsaved: Vec<Unsaved>,
}

pub struct Delivery {
    workspace: Workspace,
    changes: Changes,
    /// What the container was given.
    given: Tree,
    /// What it has of that now.
    held: Tree,
    unsaved: Vec<Unsaved>,
    staging: Arc<Staging>,
}

impl Workspace {
    /// Decides which of the changes to fetch from a container that was `given` these versions.
    pub(in crate::sandbox) async fn expect(
        &self,
        mut changes: Changes,
        given: Tree,
    ) -> Result<Delivery, WorkspaceError> {
        self.locked(move |workspace| {
            let mut held = given.clone();
            for path in &changes.removed {
                held.remove(path);
            }
            let disk = Disk::create(&workspace.folder())?;
            let unsaved = admit(&mut changes, &given, &disk.tree()?, workspace.limit());
            let (workspace, staging) = (workspace.clone(), Arc::new(disk.staging()?));
            Ok(Delivery { workspace, changes, given, held, unsaved, staging })
        })
        .await
    }
}

impl Delivery {
    /// Whether the workspace takes all the changes.
    pub fn is_whole(&self) -> bool {
        self.unsaved.is_empty()
    }

    /// The files to fetch, with their sizes.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let files = self.changes.added.iter().filter(|(_, shape)| **shape != Shape::Folder);
        files.map(|(path, shape)| (path.as_str(), shape.size()))
    }

    pub async fn create(&self, path: &str) -> Result<File, WorkspaceError> {
        let (staging, path) = (self.staging.clone(), path.to_owned());
        blocking(move || Ok(staging.create(&path)?)).await
    }

    /// Also gives the stored versions that the container now holds.
    pub async fn commit(self) -> Result<(Saved, Tree), WorkspaceError> {
        let Self { workspace, mut changes, given, mut held, unsaved, staging } = self;
        let work = move |workspace: &Workspace| {
            let disk = workspace.disk_with(".")?;
            let tree = disk.tree()?;
            let mut saved = Saved { unsaved, ..Default::default() };
            // Again, because other calls may have written while the files travelled.
            saved.unsaved.extend(admit(&mut changes, &given, &tree, workspace.limit()));
            // Removals go last where they can, so that a crash in a move leaves both names.
            let replaced = |path: &&String| is_replaced(path, &changes);
            let (first, last): (Vec<_>, Vec<_>) = changes.removed.iter().partition(replaced);
            first.into_iter().try_for_each(|path| disk.remove(path))?;
            for (path, shape) in &changes.added {
                let stored = if *shape == Shape::Folder {
                    disk.files.create_dir_all(path).map(|()| Stored::FOLDER)?
                } else {
                    saved.changed.push(path.clone());
                    disk.place(&staging, path, shape.is_executable())?
                };
                held.insert(path.clone(), stored);
            }
            last.into_iter().try_for_each(|path| disk.remove(path))?;
            disk.sync_folders_of(changes.added.keys().chain(&changes.removed).map(|at| &**at))?;
            let was_file = |path: &String| tree.get(path) != Some(&Stored::FOLDER);
            saved.deleted = changes.removed.into_iter().rev().filter(was_file).collect();
            Ok((saved, held))
        };
        workspace.locked(work).await
    }
}

fn admit(changes: &mut Changes, given: &Tree, tree: &Tree, limit: u64) -> Vec<Unsaved> {
    // The code cannot have meant to delete a version that it never saw.
    changes.removed.retain(|path| given.get(path) == tree.get(path));
    changes.admit(tree, limit)
}

/// Whether something new takes the place of this path, or of a folder around it.
fn is_replaced(path: &str, changes: &Changes) -> bool {
    super::path::folders_of(path).chain([path]).any(|at| changes.added.contains_key(at))
}
