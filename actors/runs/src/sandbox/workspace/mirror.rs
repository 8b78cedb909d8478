//! Keeping a workspace equal to its copy on another machine.

use std::io::{self, Read, Write};

use super::{Changes, Shape, Tree, Workspace, WorkspaceError, blocking};

/// A parcel ends with the file that takes it past this.
const PARCEL_BYTES: usize = 4 << 20;

/// Some changes, and the contents of their files in the order of their paths.
pub struct Parcel {
    pub changes: Changes,
    pub contents: Vec<u8>,
}

/// One of the two ends. They take turns to write.
pub struct Mirror {
    workspace: Workspace,
    /// The versions here of what the other end has.
    shared: Tree,
}

impl Mirror {
    /// The other end is empty.
    pub fn of(workspace: Workspace) -> Self {
        Self { workspace, shared: Tree::new() }
    }

    /// The next part of what the other end lacks, which it then counts as having.
    pub async fn pack(&mut self) -> Result<Option<Parcel>, WorkspaceError> {
        let (tree, mut changes) = (self.workspace.tree().await?, Changes::default());
        self.shared.retain(|path, had| {
            let is_folder = had.shape == Shape::Folder;
            let stays = tree.get(path).is_some_and(|has| (has.shape == Shape::Folder) == is_folder);
            changes.removed.extend((!stays).then(|| path.clone()));
            stays
        });
        let mut contents = Vec::new();
        for (path, mut stored) in tree {
            if contents.len() >= PARCEL_BYTES {
                break;
            }
            if self.shared.get(&path) == Some(&stored) {
                continue;
            }
            if stored.shape != Shape::Folder {
                let mut file;
                (file, stored) = self.workspace.open_version(&path).await?;
                contents =
                    blocking(move || Ok(file.read_to_end(&mut contents).map(|_| contents)?))
                        .await?;
            }
            changes.added.insert(path.clone(), stored.shape);
            self.shared.insert(path, stored);
        }
        Ok((!changes.is_empty()).then_some(Parcel { changes, contents }))
    }

    pub async fn unpack(&mut self, parcel: Parcel) -> Result<(), WorkspaceError> {
        let Parcel { changes, contents } = parcel;
        let whole = changes.added.clone();
        let delivery = self.workspace.expect(changes, self.shared.clone()).await?;
        let mut contents = io::Cursor::new(contents);
        if delivery.is_whole() {
            for (path, shape) in whole.iter().filter(|(_, shape)| **shape != Shape::Folder) {
                let (mut file, size) = (delivery.create(path).await?, shape.size() as usize);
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
            (saved, self.shared) = delivery.commit().await?;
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

    async fn carry(from: &mut Mirror, to: &mut Mirror) -> usize {
        let mut parcels = 0;
        while let Some(parcel) = from.pack().await.unwrap() {
            to.unpack(parcel).await.unwrap();
            parcels += 1;
        }
        parcels
    }

    #[tokio::test]
    async fn only_what_changed_travels_and_a_folder_may_become_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let [here, there] = ["here", "there"].map(|name| {
            Workspaces::new(folder.path().join(name), 1 << 30).of_owner(&Owner::new("key", None))
        });
        let (mut near, mut far) = (Mirror::of(here.clone()), Mirror::of(there.clone()));
        here.write("big", vec![7; PARCEL_BYTES]).await.unwrap();
        here.write_all_as([("x/run.sh".into(), b"ls".into())], true).await.unwrap();
        assert_eq!(carry(&mut near, &mut far).await, 2);
        assert!(there.tree().await.unwrap()["x/run.sh"].shape.is_executable());
        assert_eq!(carry(&mut far, &mut near).await, 0);

        there.delete("x/run.sh").await.unwrap();
        there.write("x", b"a file".into()).await.unwrap();
        let parcel = far.pack().await.unwrap().unwrap();
        assert_eq!(parcel.contents, b"a file");
        near.unpack(parcel).await.unwrap();
        let paths: Vec<_> = here.list().await.unwrap().into_iter().map(|file| file.path).collect();
        assert_eq!(paths, ["big", "x"]);
        assert_eq!(here.read("x").await.unwrap(), b"a file");
        assert_eq!(carry(&mut near, &mut far).await, 0);
    }
}
