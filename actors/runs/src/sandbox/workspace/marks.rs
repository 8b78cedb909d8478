//! Records which versions of a workspace's files were written by a tainted run.
//!
//! A version is known by its time, which no two writes share, and which a hard link and a backup
//! keep. The list lies beside the files, out of reach of tools, and is deleted with the workspace.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use ghostswarm_protocol::to_json;

use super::{
    Workspace, WorkspaceError,
    disk::{Disk, if_present, sync_parent},
    path,
};

const MARKS: &str = "tainted.json";

impl Workspace {
    /// Marks the present versions of these files, and drops the marks of versions that are gone.
    pub async fn mark_tainted(&self, paths: Vec<String>) -> Result<(), WorkspaceError> {
        self.locked(move |workspace| {
            let folder = workspace.folder();
            let (tree, mut marks) = (Disk::tree_at(&folder)?, read(&folder)?);
            let present: BTreeSet<_> = tree.values().map(|stored| stored.modified_ns).collect();
            marks.retain(|version| present.contains(version));
            let written = paths.iter().filter_map(|path| tree.get(&path::normal(path).ok()?));
            marks.extend(written.map(|stored| stored.modified_ns));
            Ok(write(&folder, &marks)?)
        })
        .await
    }

    /// This is false for a file that does not exist.
    pub async fn is_tainted(&self, path: &str) -> Result<bool, WorkspaceError> {
        let Ok(path) = path::normal(path) else { return Ok(false) };
        self.locked(move |workspace| {
            let Some(disk) = Disk::open(&workspace.folder())? else { return Ok(false) };
            let Ok((_, stored)) = disk.open_file(&path) else { return Ok(false) };
            Ok(read(&workspace.folder())?.contains(&stored.modified_ns))
        })
        .await
    }
}

/// Adds the marks of the workspace in `source` to the one in `target`, which shares its files.
pub(super) fn carry(source: &Path, target: &Path) -> io::Result<()> {
    write(target, &(&read(source)? | &read(target)?))
}

fn read(folder: &Path) -> io::Result<BTreeSet<i64>> {
    match if_present(fs::read(folder.join(MARKS)))? {
        Some(json) => Ok(serde_json::from_slice(&json)?),
        None => Ok(BTreeSet::new()),
    }
}

fn write(folder: &Path, marks: &BTreeSet<i64>) -> io::Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let (list, draft) = (folder.join(MARKS), folder.join(MARKS).with_extension("draft"));
    let mut file = File::create(&draft)?;
    file.write_all(to_json(marks).as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, &list)?;
    sync_parent(&list)
}
