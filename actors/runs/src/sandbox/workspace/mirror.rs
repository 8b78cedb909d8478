//! Keeps a workspace equal to its copy on another machine.

use std::io::{self, Read, Write};

use super::{Changes, EntryKind, PendingChanges, Tree, Workspace, WorkspaceError, blocking};

/// A batch ends with the file that takes it past this size.
const BATCH_BYTES: usize = 4 << 20;

/// A batch of changes, with the contents of their files concatenated in the order of their paths.
pub struct ChangeBatch {
    pub changes: Changes,
    pub contents: Vec<u8>,
}

/// One end of a mirrored workspace. The two ends must take turns to write.
pub struct Mirror {
    workspace: Workspace,
    /// The local versions of the entries that the other end has.
    shared: Tree,
}

impl Mirror {
    /// Starts to mirror `workspace` to an end that is still empty.
    pub fn of(workspace: Workspace) -> Self {
        Self { workspace, shared: Tree::new() }
    }

    /// Returns the next batch of changes that the other end lacks, and assumes that it will arrive.
    pub async fn pack(&mut self) -> Result<Option<ChangeBatch>, WorkspaceError> {
        let (tree, mut changes) = (self.workspace.tree().await?, Changes::default());
        self.shared.retain(|path, had| {
            let is_folder = had.kind == EntryKind::Folder;
            let stays =
                tree.get(path).is_some_and(|has| (has.kind == EntryKind::Folder) == is_folder);
            changes.removed.extend((!stays).then(|| path.clone()));
            stays
        });
        let mut contents = Vec::new();
        for (path, mut stored) in tree {
            if contents.len() >= BATCH_BYTES {
                break;
            }
            if self.shared.get(&path) == Some(&stored) {
                continue;
            }
            if stored.kind != EntryKind::Folder {
                let mut file;
                (file, stored) = self.workspace.open_version(&path).await?;
                contents =
                    blocking(move || Ok(file.read_to_end(&mut contents).map(|_| contents)?))
                        .await?;
            }
            changes.added.insert(path.clone(), stored.kind);
            self.shared.insert(path, stored);
        }
        Ok((!changes.is_empty()).then_some(ChangeBatch { changes, contents }))
    }

    pub async fn unpack(&mut self, batch: ChangeBatch) -> Result<(), WorkspaceError> {
        let ChangeBatch { changes, contents } = batch;
        let added = changes.added.clone();
        let pending = PendingChanges::begin(&self.workspace, changes, self.shared.clone()).await?;
        let mut contents = io::Cursor::new(contents);
        if pending.accepts_all() {
            for (path, kind) in added.iter().filter(|(_, kind)| **kind != EntryKind::Folder) {
                let (mut file, size) = (pending.create(path).await?, kind.size() as usize);
                contents = blocking(move || {
                    let start = contents.position() as usize;
                    let content = contents.get_ref().get(start..start.saturating_add(size));
                    file.write_all(content.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)?;
                    contents.set_position((start + size) as u64);
                    Ok(contents)
                })
                .await?;
            }
            let saved;
            (saved, self.shared) = pending.commit().await?;
            if saved.unsaved.is_empty() {
                return Ok(());
            }
        }
        Err(WorkspaceError::Full { limit: self.workspace.limit() })
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Owner;

    use super::*;
    use crate::sandbox::Workspaces;

    async fn sync(from: &mut Mirror, to: &mut Mirror) -> usize {
        let mut batches = 0;
        while let Some(batch) = from.pack().await.unwrap() {
            to.unpack(batch).await.unwrap();
            batches += 1;
        }
        batches
    }

    #[tokio::test]
    async fn only_changes_are_sent_and_a_folder_may_become_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let [here, there] = ["here", "there"].map(|name| {
            Workspaces::new(folder.path().join(name), 1 << 30).of_owner(&Owner::new("key", None))
        });
        let (mut near, mut far) = (Mirror::of(here.clone()), Mirror::of(there.clone()));
        here.write("big", vec![7; BATCH_BYTES]).await.unwrap();
        here.write_all_as([("x/run.sh".into(), b"ls".into())], true).await.unwrap();
        assert_eq!(sync(&mut near, &mut far).await, 2);
        assert!(there.tree().await.unwrap()["x/run.sh"].kind.is_executable());
        assert_eq!(sync(&mut far, &mut near).await, 0);

        there.delete("x/run.sh").await.unwrap();
        there.write("x", b"a file".into()).await.unwrap();
        let batch = far.pack().await.unwrap().unwrap();
        assert_eq!(batch.contents, b"a file");
        near.unpack(batch).await.unwrap();
        let paths: Vec<_> = here.list().await.unwrap().into_iter().map(|file| file.path).collect();
        assert_eq!(paths, ["big", "x"]);
        assert_eq!(here.read("x").await.unwrap(), b"a file");
        assert_eq!(sync(&mut near, &mut far).await, 0);
    }
}
