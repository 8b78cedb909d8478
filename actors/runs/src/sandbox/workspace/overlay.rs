//! A workspace that starts as a conversation's earlier files, laid over a workspace that others
//! share. It is filled at its first use, so a run that touches no file costs no disk work.

use std::{
    io::{self, ErrorKind, Read},
    sync::{Arc, Mutex},
};

use ghostswarm_protocol::lock;
use sha2::{Digest, Sha256};

use super::{Shape, Tree, Workspace, WorkspaceError, blocking, disk::Disk, fill, marks, path};

pub(super) struct Overlay {
    shared: Workspace,
    /// The folder of `shared` that is not shown.
    hidden: &'static str,
    earlier: Option<Workspace>,
    state: Mutex<State>,
}

enum State {
    Unused,
    Filled { earlier: Tree, shared: Tree },
    Closed,
}

impl Workspace {
    /// Makes this workspace start with the files of `earlier`, and with those of `shared` that
    /// are outside the folder `hidden`. Writing to it changes neither of them.
    pub fn overlaid(
        self,
        shared: Workspace,
        hidden: &'static str,
        earlier: Option<Workspace>,
    ) -> Self {
        let overlay = Overlay { shared, hidden, earlier, state: Mutex::new(State::Unused) };
        Self { overlay: Some(Arc::new(overlay)), ..self }
    }

    /// Fills an overlaid workspace now, for a run that will open it by its holder's id.
    pub async fn prepare(&self) -> Result<(), WorkspaceError> {
        let workspace = self.clone();
        blocking(move || Ok(workspace.fill_overlay()?)).await
    }

    /// Takes the shared files out again. If what is left differs from the earlier files, this gives
    /// a digest of it. Otherwise the workspace is deleted. The work starts at once, and ends even
    /// if the result is dropped.
    pub fn close_overlay(
        &self,
    ) -> impl Future<Output = Result<Option<Vec<u8>>, WorkspaceError>> + use<> {
        let before = self.overlay.as_ref().and_then(|overlay| {
            // A held lock means that the filling is under way, and the task below waits for it.
            let mut state = overlay.state.try_lock().ok()?;
            let is_filled = matches!(*state, State::Filled { .. });
            (!is_filled).then(|| *state = State::Closed)
        });
        let workspace = self.clone();
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| before.is_none());
        let task = runtime.map(|runtime| runtime.spawn_blocking(move || workspace.keep_own()));
        async move {
            match task {
                Some(task) => Ok(task.await.map_err(io::Error::other)??),
                None => Ok(None),
            }
        }
    }

    /// This blocks, and must be called before the workspace is locked.
    pub(super) fn fill_overlay(&self) -> io::Result<()> {
        let Some(overlay) = &self.overlay else { return Ok(()) };
        let mut state = lock(&overlay.state);
        if !matches!(*state, State::Unused) {
            return Ok(());
        }
        let all = [self, &overlay.shared].into_iter().chain(&overlay.earlier);
        let _held = self.shared.locks.hold(all.map(|workspace| workspace.id.clone()).collect());
        let disk = Disk::create(&self.folder())?;
        if let Some(earlier) = &overlay.earlier {
            link(earlier, &disk, |_| true)?;
            marks::carry(&earlier.folder(), &self.folder())?;
        }
        marks::carry(&overlay.shared.folder(), &self.folder())?;
        let earlier = disk.tree()?;
        let is_file = |path: &str| earlier.get(path).is_some_and(|it| it.shape != Shape::Folder);
        link(&overlay.shared, &disk, |path| {
            !format!("{path}/").starts_with(overlay.hidden)
                && !earlier.contains_key(path)
                && !path::folders_of(path).any(is_file)
        })?;
        let mut shared = disk.tree()?;
        shared.retain(|path, _| !earlier.contains_key(path));
        *state = State::Filled { earlier, shared };
        Ok(())
    }

    fn keep_own(&self) -> io::Result<Option<Vec<u8>>> {
        let Some(overlay) = &self.overlay else { return Ok(None) };
        let state = std::mem::replace(&mut *lock(&overlay.state), State::Closed);
        let State::Filled { earlier, shared } = state else { return Ok(None) };
        let _held = self.shared.locks.hold(vec![self.id.clone()]);
        let Some(disk) = Disk::open(&self.folder())? else { return Ok(None) };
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
            return fill::destroy(&self.folder()).map(|()| None);
        }
        disk.sync_folders_of(own.keys().map(String::as_str))?;
        digest(&disk, &own).map(Some)
    }
}

/// Gives `target` those files and folders of `source` that are `wanted`.
fn link(source: &Workspace, target: &Disk, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let Some(source) = Disk::open(&source.folder())? else { return Ok(()) };
    for (path, stored) in source.tree()?.iter().filter(|(path, _)| wanted(path)) {
        if stored.shape == Shape::Folder {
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
    for (path, stored) in tree.iter().filter(|(_, stored)| stored.shape != Shape::Folder) {
        hash.update(format!("{path}\0{}\0", stored.shape.size()));
        let (mut file, _) = disk.open_file(path)?;
        while let length @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..length]);
        }
    }
    Ok(hash.finalize().to_vec())
}
