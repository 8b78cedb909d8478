//! Records which versions of a workspace's files were written by a tainted run.
//!
//! A version is identified by its modification time, which no two writes share, and which hard
//! links and backups preserve. The list is stored beside the files, where tools cannot reach it,
//! and is deleted with the workspace.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use ghostswarm_protocol::to_json;

use super::{
    disk::{Disk, if_present, sync_parent},
    path,
};

const MARKS: &str = "tainted.json";

/// Marks the current versions of these files, and drops the marks of versions that are gone.
pub(super) fn mark(folder: &Path, paths: &[String]) -> io::Result<()> {
    let (tree, mut marks) = (Disk::tree_at(folder)?, read(folder)?);
    let present: BTreeSet<_> = tree.values().map(|stored| stored.modified_ns).collect();
    marks.retain(|version| present.contains(version));
    let written = paths.iter().filter_map(|path| tree.get(&path::normalize(path).ok()?));
    marks.extend(written.map(|stored| stored.modified_ns));
    write(folder, &marks)
}

pub(super) fn is_marked(folder: &Path, path: &str) -> io::Result<bool> {
    let Some(disk) = Disk::open(folder)? else {
        return Ok(false);
    };
    let Ok((_, stored)) = disk.open_file(path) else {
        return Ok(false);
    };
    Ok(read(folder)?.contains(&stored.modified_ns))
}

/// Adds the marks of the workspace in `source` to the one in `target`, which shares its files.
pub(super) fn copy_marks(source: &Path, target: &Path) -> io::Result<()> {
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
