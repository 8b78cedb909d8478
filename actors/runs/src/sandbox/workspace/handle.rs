//! The handle for one workspace, through which its files are read and written.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    sync::{Arc, Mutex, atomic::Ordering},
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{PROJECT_PREFIX, RunId, lock};

use super::{
    conflicts::{self, Seen},
    disk::Disk,
    error::WorkspaceError,
    fill,
    id::WorkspaceId,
    location::Location,
    overlay::Overlay,
    path,
    quota::Quota,
    taint,
    tree::{self, EntryKind, FileEntry, Tree, Version},
};

#[derive(Clone)]
pub struct Workspace {
    location: Location,
    holder: Option<RunId>,
    /// This is set on a handle that detects conflicts. See [`Self::watched`].
    seen: Option<Arc<Mutex<Seen>>>,
    overlay: Option<Arc<Overlay>>,
}

impl PartialEq for Workspace {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Workspace {
    pub(super) fn new(location: Location, holder: Option<RunId>) -> Self {
        Self { location, holder, seen: None, overlay: None }
    }

    /// Returns the path as listings show it, or an error if no workspace can hold it.
    pub fn normal_path(path: &str) -> Result<String, WorkspaceError> {
        path::normalize(path)
    }

    /// Returns the id of the run or project that the workspace belongs to, or `None` for an owner's
    /// own.
    pub fn holder(&self) -> Option<&RunId> {
        self.holder.as_ref()
    }

    pub fn project(&self) -> Option<&str> {
        self.holder().map(RunId::as_str).filter(|id| id.starts_with(PROJECT_PREFIX))
    }

    pub async fn read(&self, path: &str) -> Result<Vec<u8>, WorkspaceError> {
        let (mut file, _) = self.open(path).await?;
        let mut content = Vec::new();
        blocking(move || Ok(file.read_to_end(&mut content).map(|_| content)?)).await
    }

    /// Opens a file, and returns it with its length. Later writes do not change what is read from
    /// it.
    pub async fn open(&self, path: &str) -> Result<(File, u64), WorkspaceError> {
        let (file, stored) = self.open_version(path).await?;
        self.note_seen(&path::normalize(path)?, stored);
        Ok((file, stored.kind.size()))
    }

    /// Replaces the file in one step, and returns once it is on disk.
    pub async fn write(&self, path: &str, content: Vec<u8>) -> Result<(), WorkspaceError> {
        self.write_all([(path.to_owned(), content)]).await
    }

    /// Writes many files, and scans the workspace only once. If any file is refused, none is
    /// written.
    pub async fn write_all(
        &self,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<(), WorkspaceError> {
        self.write_all_as(files, false).await
    }

    /// Like [`Self::write_all`], and makes all the files executable if `make_executable` is set.
    pub async fn write_all_as(
        &self,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
        make_executable: bool,
    ) -> Result<(), WorkspaceError> {
        let files = files.into_iter().map(|(path, content)| Ok((path::normalize(&path)?, content)));
        let files = files.collect::<Result<Vec<_>, WorkspaceError>>()?;
        if files.is_empty() {
            return Ok(());
        }
        self.locked(move |workspace| {
            let disk = Disk::create(&workspace.folder())?;
            let tree = disk.tree()?;
            // A file that was executable stays so when it is replaced.
            let executable = |path: &String| {
                make_executable || tree.get(path).is_some_and(|stored| stored.kind.is_executable())
            };
            let mut quota = Quota::new(&tree, workspace.limit());
            for (path, content) in &files {
                // Content that was derived from an older version lacks the newer change, so it is a
                // conflict even if it extends the stored file.
                let was_read = workspace.has_seen(path);
                if workspace.discover(path, tree.get(path))
                    && (was_read || !conflicts::extends(&disk, path, &content[..])?)
                {
                    return Err(WorkspaceError::Conflict { path: path.clone() });
                }
                quota.put(
                    path,
                    EntryKind::File { size: content.len() as u64, executable: executable(path) },
                )?;
            }
            let staging = disk.staging()?;
            for (path, content) in &files {
                staging.create(path)?.write_all(content)?;
                workspace.note_seen(path, disk.place(&staging, path, executable(path))?);
            }
            Ok(disk.sync_folders_of(files.iter().map(|(path, _)| path.as_str()))?)
        })
        .await
    }

    /// Deletes a file or an empty folder, and the folders that this leaves empty.
    pub async fn delete(&self, path: &str) -> Result<(), WorkspaceError> {
        let path = path::normalize(path)?;
        self.locked(move |workspace| {
            let disk = workspace.disk_with(&path)?;
            disk.remove(&path).map_err(|error| path::classify_error(&path, error))?;
            for folder in path::folders_of(&path) {
                if disk.remove_if_empty(folder).is_err() {
                    break;
                }
            }
            Ok(disk.sync_folders_of([path.as_str()])?)
        })
        .await
    }

    /// Lists every file, sorted by path.
    pub async fn list(&self) -> Result<Vec<FileEntry>, WorkspaceError> {
        Ok(tree::files(self.tree().await?))
    }

    /// Lists those of `paths` that exist, sorted by path, without scanning the workspace.
    pub async fn list_only(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> Result<Vec<FileEntry>, WorkspaceError> {
        let paths: Vec<_> = paths.into_iter().collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        self.locked(move |workspace| {
            let Some(disk) = Disk::open(&workspace.folder())? else {
                return Ok(Vec::new());
            };
            let found = |path: String| disk.open_file(&path).ok().map(|(_, stored)| (path, stored));
            Ok(tree::files(paths.into_iter().filter_map(found).collect()))
        })
        .await
    }

    /// Fails if no file could be written at `path` now.
    pub async fn check_space(&self, path: &str) -> Result<(), WorkspaceError> {
        let empty = EntryKind::File { size: 0, executable: false };
        Quota::new(&self.tree().await?, self.limit()).put(&path::normalize(path)?, empty)
    }

    /// Atomically makes this workspace a copy of `source`. Later calls do nothing.
    pub async fn fill_from(&self, source: &Workspace) -> Result<(), WorkspaceError> {
        let (target, source) = (self.clone(), source.clone());
        blocking(move || {
            source.fill_overlay()?;
            let _both =
                target.location.root.locks.lock_all(vec![target.id().clone(), source.id().clone()]);
            Ok(fill::copy_once(&target.folder(), &source.folder())?)
        })
        .await
    }

    /// Lists the files that are new or changed since `fill_from`, or all files if that was never
    /// called.
    pub async fn made(&self) -> Result<Vec<FileEntry>, WorkspaceError> {
        self.locked(|workspace| Ok(tree::files(fill::changed_since_copy(&workspace.folder())?)))
            .await
    }

    pub async fn destroy(&self) -> Result<(), WorkspaceError> {
        self.locked(|workspace| Ok(fill::destroy(&workspace.folder())?)).await
    }

    /// Records that a tainted run wrote the current versions of these files.
    pub async fn mark_tainted(&self, paths: Vec<String>) -> Result<(), WorkspaceError> {
        self.locked(move |workspace| Ok(taint::mark(&workspace.folder(), &paths)?)).await
    }

    /// Whether a tainted run wrote the file's current version. This is false for a missing file.
    pub async fn is_tainted(&self, path: &str) -> Result<bool, WorkspaceError> {
        let Ok(path) = path::normalize(path) else {
            return Ok(false);
        };
        self.locked(move |workspace| Ok(taint::is_marked(&workspace.folder(), &path)?)).await
    }

    /// Returns a handle that detects conflicts. Its write is refused, once, if it would replace a
    /// version that someone else wrote after `since` and that was not read through this handle.
    pub fn watched(&self, since: DateTime<Utc>) -> Self {
        let seen = Seen { since, versions: HashMap::new() };
        Self { seen: Some(Arc::new(Mutex::new(seen))), ..self.clone() }
    }

    pub fn is_watched(&self) -> bool {
        self.seen.is_some()
    }

    /// Returns a handle that detects no conflicts, and whose reads do not count as this one's.
    pub fn unwatched(&self) -> Self {
        Self { seen: None, ..self.clone() }
    }

    /// Treats everything written so far as seen, so that replacing it is no conflict.
    pub fn mark_all_seen(&self) {
        self.seen.iter().for_each(|seen| lock(seen).since = Utc::now());
    }

    /// Treats the versions that were read or written through `other` as seen by this handle too.
    pub fn adopt_seen(&self, other: &Self) {
        let versions = other.seen.as_ref().map(|seen| lock(seen).versions.clone());
        versions.into_iter().flatten().for_each(|(path, version)| self.note_seen(&path, version));
    }

    /// Makes this workspace start with the files of `earlier`, and with those of `shared` that are
    /// outside the folder `hidden`. Writing to it changes neither of them.
    pub fn overlaid(
        self,
        shared: Workspace,
        hidden: &'static str,
        earlier: Option<Workspace>,
    ) -> Self {
        let overlay =
            Overlay::new(shared.location, hidden, earlier.map(|earlier| earlier.location));
        Self { overlay: Some(Arc::new(overlay)), ..self }
    }

    /// Fills an overlaid workspace now, for a run that will open it by its holder's id.
    pub async fn prepare(&self) -> Result<(), WorkspaceError> {
        let workspace = self.clone();
        blocking(move || Ok(workspace.fill_overlay()?)).await
    }

    /// Removes the unchanged shared files again. If what is left differs from the earlier files,
    /// this returns a digest of it. Otherwise the workspace is deleted. The work starts at once,
    /// and finishes even if the future is dropped.
    pub fn close_overlay(
        &self,
    ) -> impl Future<Output = Result<Option<Vec<u8>>, WorkspaceError>> + use<> {
        let filled = self.overlay.clone().filter(|overlay| !overlay.close_if_unfilled());
        let location = self.location.clone();
        let task = filled
            .zip(tokio::runtime::Handle::try_current().ok())
            .map(|(overlay, runtime)| runtime.spawn_blocking(move || overlay.close(&location)));
        async move {
            match task {
                Some(task) => Ok(task.await.map_err(io::Error::other)??),
                None => Ok(None),
            }
        }
    }

    fn fill_overlay(&self) -> io::Result<()> {
        self.overlay.as_ref().map_or(Ok(()), |overlay| overlay.fill(&self.location))
    }

    pub(super) fn note_seen(&self, path: &str, version: Version) {
        if let Some(seen) = &self.seen {
            lock(seen).versions.insert(path.into(), version);
        }
    }

    fn has_seen(&self, path: &str) -> bool {
        self.seen.as_ref().is_some_and(|seen| lock(seen).versions.contains_key(path))
    }

    /// Applies [`Seen::discover`]. This is false for a missing file, and on a handle that is not
    /// watched.
    pub(super) fn discover(&self, path: &str, stored: Option<&Version>) -> bool {
        self.seen
            .as_ref()
            .zip(stored)
            .is_some_and(|(seen, stored)| lock(seen).discover(path, *stored))
    }

    pub(in crate::sandbox) fn id(&self) -> &WorkspaceId {
        &self.location.id
    }

    pub(in crate::sandbox) async fn tree(&self) -> Result<Tree, WorkspaceError> {
        self.locked(|workspace| Ok(Disk::tree_at(&workspace.folder())?)).await
    }

    pub(in crate::sandbox) async fn open_version(
        &self,
        path: &str,
    ) -> Result<(File, Version), WorkspaceError> {
        let (workspace, path) = (self.clone(), path::normalize(path)?);
        blocking(move || {
            workspace.fill_overlay()?;
            workspace
                .disk_with(&path)?
                .open_file(&path)
                .map_err(|error| path::classify_error(&path, error))
        })
        .await
    }

    pub(super) fn disk_with(&self, path: &str) -> Result<Disk, WorkspaceError> {
        Disk::open(&self.folder())?.ok_or_else(|| WorkspaceError::NotFound { path: path.into() })
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.location.folder()
    }

    pub(super) fn limit(&self) -> u64 {
        self.location.root.limit.load(Ordering::Relaxed)
    }

    pub(super) async fn locked<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, WorkspaceError> + Send + 'static,
    ) -> Result<T, WorkspaceError> {
        let workspace = self.clone();
        blocking(move || {
            workspace.fill_overlay()?;
            let _held = workspace.location.root.locks.lock_all(vec![workspace.id().clone()]);
            work(&workspace)
        })
        .await
    }
}

/// Runs disk work on a blocking thread. Work that has begun is finished even if the caller is
/// dropped.
pub(in crate::sandbox) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, WorkspaceError> + Send + 'static,
) -> Result<T, WorkspaceError> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
