//! A workspace that starts as a conversation's earlier files, laid over a workspace that others
//! share. It is filled at its first use, so a run that touches no file costs no disk work.

use std::{
    io::{self, ErrorKind, Read},
    sync::Mutex,
};

use ghostswarm_protocol::lock;
use sha2::{Digest, Sha256};

use super::{
    disk::Disk,
    fill,
    location::Location,
    path, taint,
    tree::{EntryKind, Tree},
};

pub(super) struct Overlay {
    shared: Location,
    /// The folder of `shared` that is not shown.
    hidden: &'static str,
    earlier: Option<Location>,
    state: Mutex<State>,
}

enum State {
    Unused,
    Filled { earlier: Tree, shared: Tree },
    Closed,
}

impl Overlay {
    pub fn new(shared: Location, hidden: &'static str, earlier: Option<Location>) -> Self {
        Self { shared, hidden, earlier, state: Mutex::new(State::Unused) }
    }

    /// Closes an overlay that was never filled, without blocking, and returns whether it did.
    pub fn close_if_unfilled(&self) -> bool {
        // A held lock means that the overlay is being filled, and `close` will wait for that.
        let Ok(mut state) = self.state.try_lock() else {
            return false;
        };
        if matches!(*state, State::Filled { .. }) {
            return false;
        }
        *state = State::Closed;
        true
    }

    /// Fills `target` on the first call. This blocks, and must be called before `target` is locked.
    pub fn fill(&self, target: &Location) -> io::Result<()> {
        let mut state = lock(&self.state);
        if !matches!(*state, State::Unused) {
            return Ok(());
        }
        let all = [target, &self.shared].into_iter().chain(&self.earlier);
        let _held = target.root.locks.lock_all(all.map(|location| location.id.clone()).collect());
        let disk = Disk::create(&target.folder())?;
        if let Some(earlier) = &self.earlier {
            link(earlier, &disk, |_| true)?;
            taint::copy_marks(&earlier.folder(), &target.folder())?;
        }
        taint::copy_marks(&self.shared.folder(), &target.folder())?;
        let earlier = disk.tree()?;
        let is_file = |path: &str| earlier.get(path).is_some_and(|it| it.kind != EntryKind::Folder);
        link(&self.shared, &disk, |path| {
            !format!("{path}/").starts_with(self.hidden)
                && !earlier.contains_key(path)
                && !path::folders_of(path).any(is_file)
        })?;
        let mut shared = disk.tree()?;
        shared.retain(|path, _| !earlier.contains_key(path));
        *state = State::Filled { earlier, shared };
        Ok(())
    }

    /// Removes the unchanged shared files from `target`, and returns a digest of the rest. If that
    /// equals the earlier files, this deletes `target` instead. This blocks.
    pub fn close(&self, target: &Location) -> io::Result<Option<Vec<u8>>> {
        let state = std::mem::replace(&mut *lock(&self.state), State::Closed);
        let State::Filled { earlier, shared } = state else {
            return Ok(None);
        };
        let _held = target.root.locks.lock_all(vec![target.id.clone()]);
        let Some(disk) = Disk::open(&target.folder())? else {
            return Ok(None);
        };
        let now = disk.tree()?;
        // In reverse order a folder comes after what it holds.
        for (path, _) in shared.iter().rev().filter(|(path, was)| now.get(*path) == Some(*was)) {
            match disk.remove(path) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
                removed => removed?,
            }
        }
        let own = disk.tree()?;
        if own == earlier {
            drop(disk);
            return fill::destroy(&target.folder()).map(|()| None);
        }
        disk.sync_folders_of(own.keys().map(String::as_str))?;
        digest(&disk, &own).map(Some)
    }
}

/// Hard-links or copies into `target` the files and folders of `source` that are `wanted`.
fn link(source: &Location, target: &Disk, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let Some(source) = Disk::open(&source.folder())? else {
        return Ok(());
    };
    for (path, stored) in source.tree()?.iter().filter(|(path, _)| wanted(path)) {
        if stored.kind == EntryKind::Folder {
            target.files.create_dir_all(path)?;
        } else if let Err(error) = source.files.hard_link(path, &target.files, path)
            && error.kind() != ErrorKind::AlreadyExists
        {
            // Some disks have no hard links, and all limit their number.
            source.files.copy(path, &target.files, path)?;
            target.files.open(path)?.sync_all()?;
        }
    }
    Ok(())
}

fn digest(disk: &Disk, tree: &Tree) -> io::Result<Vec<u8>> {
    let (mut hash, mut chunk) = (Sha256::new(), vec![0; 64 << 10]);
    for (path, stored) in tree.iter().filter(|(_, stored)| stored.kind != EntryKind::Folder) {
        hash.update(format!("{path}\0{}\0", stored.kind.size()));
        let (mut file, _) = disk.open_file(path)?;
        while let length @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..length]);
        }
    }
    Ok(hash.finalize().to_vec())
}
