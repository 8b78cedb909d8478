//! Copies or deletes a whole workspace, atomically through one rename. Every function blocks.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ghostswarm_protocol::to_json;

use super::{
    EntryKind, Tree,
    disk::{Disk, if_present, sync_parent},
    taint,
};

/// This file lists the tree as it was copied. Its presence shows that the copy is complete.
const ORIGIN: &str = "origin.json";

/// Makes `target` a copy of `source`, unless an earlier call has done so.
pub(super) fn copy_once(target: &Path, source: &Path) -> io::Result<()> {
    if target.join(ORIGIN).try_exists()? {
        return Ok(());
    }
    let draft = draft_of(target);
    if_present(fs::remove_dir_all(&draft))?;
    let copy = Disk::create(&draft)?;
    if let Some(source) = Disk::open(source)? {
        copy_all(&source, &copy)?;
    }
    taint::copy_marks(source, &draft)?;
    let mut origin = File::create(draft.join(ORIGIN))?;
    origin.write_all(to_json(&copy.tree()?).as_bytes())?;
    origin.sync_all()?;
    drop((origin, copy));
    sync_parent(&draft.join(ORIGIN))?;
    discard(target)?;
    fs::rename(&draft, target)?;
    sync_parent(target)
}

/// Returns the entries that are new or changed since the workspace was copied.
pub(super) fn changed_since_copy(folder: &Path) -> io::Result<Tree> {
    let origin: Tree = match if_present(fs::read(folder.join(ORIGIN)))? {
        Some(json) => serde_json::from_slice(&json)?,
        None => Tree::new(),
    };
    let mut tree = Disk::tree_at(folder)?;
    tree.retain(|path, stored| origin.get(path) != Some(stored));
    Ok(tree)
}

pub(super) fn destroy(folder: &Path) -> io::Result<()> {
    if_present(fs::remove_dir_all(draft_of(folder)))?;
    discard(folder)?;
    if_present(sync_parent(folder)).map(drop)
}

fn copy_all(source: &Disk, copy: &Disk) -> io::Result<()> {
    let tree = source.tree()?;
    for (path, stored) in &tree {
        if stored.kind == EntryKind::Folder {
            copy.files.create_dir(path)?;
        } else if source.files.hard_link(path, &copy.files, path).is_err() {
            // Some disks have no hard links, and all limit their number.
            source.files.copy(path, &copy.files, path)?;
            copy.files.open(path)?.sync_all()?;
        }
    }
    copy.sync_folders_of(tree.keys().map(String::as_str))
}

/// Deletes a folder after renaming it, so that a crash cannot leave half a workspace that looks
/// complete.
fn discard(folder: &Path) -> io::Result<()> {
    let discarded = folder.with_extension("discarded");
    if_present(fs::remove_dir_all(&discarded))?;
    if_present(fs::rename(folder, &discarded))?;
    if_present(fs::remove_dir_all(&discarded)).map(drop)
}

fn draft_of(folder: &Path) -> PathBuf {
    folder.with_extension("draft")
}
