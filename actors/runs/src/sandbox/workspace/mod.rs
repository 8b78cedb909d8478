//! The files of an owner or a run, held by the server.
//!
//! A stored file is never changed in place, only replaced by a rename. So a reader sees one whole
//! version, and copies of a workspace can share files through hard links.

mod conflicts;
mod delivery;
mod disk;
mod fill;
mod locks;
mod marks;
mod mirror;
mod overlay;
mod path;
mod room;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, PROJECT_PREFIX, RunId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

pub(super) use self::{
    conflicts::CONFLICT,
    delivery::Saved,
    path::MAX_PATH_BYTES,
    room::MAX_ENTRIES,
    tree::{Shape, Stored, Tree, bytes_in},
};
use self::{conflicts::Seen, disk::Disk, locks::Locks, overlay::Overlay, room::Room};
pub use self::{
    mirror::{Mirror, Parcel},
    room::Changes,
};

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("there is no file {path:?}; list the files to see what there is")]
    NotFound { path: String },
    #[error("the path {path:?} cannot be used: {why}")]
    BadPath { path: String, why: &'static str },
    #[error(
        "the workspace holds at most {limit} bytes, in {MAX_ENTRIES} files and folders; delete \
         what is no longer needed"
    )]
    Full { limit: u64 },
    #[error("{path} is not saved: {CONFLICT}")]
    Conflict { path: String },
    #[error("the server's disk failed: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    pub path: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

/// A workspace's folder below the root: `<owner>/own` or `<owner>/<run>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct WorkspaceId {
    owner: Arc<str>,
    name: Arc<str>,
}

impl WorkspaceId {
    pub fn owner(&self) -> &str {
        &self.owner
    }
}

#[derive(Clone)]
pub struct Workspaces(Arc<Shared>);

struct Shared {
    root: PathBuf,
    limit: AtomicU64,
    locks: Locks,
}

impl Workspaces {
    /// `limit_bytes` is for each workspace. Folders are made when first written to.
    pub fn new(root: PathBuf, limit_bytes: u64) -> Self {
        Self(Arc::new(Shared { root, limit: limit_bytes.into(), locks: Locks::default() }))
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.0.limit.store(limit_bytes, Ordering::Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.0.limit.load(Ordering::Relaxed)
    }

    /// Deletes the folder that holds them all.
    pub async fn remove(&self) -> Result<(), WorkspaceError> {
        let root = self.0.root.clone();
        blocking(move || Ok(disk::if_present(std::fs::remove_dir_all(root)).map(drop)?)).await
    }

    pub fn of_owner(&self, owner: &Owner) -> Workspace {
        self.named(owner, "own".into())
    }

    /// Or of a project, by its id.
    pub fn of_run(&self, owner: &Owner, run: &RunId) -> Workspace {
        Workspace { holder: Some(run.clone()), ..self.named(owner, folder_name(&[run.as_str()])) }
    }

    /// Deletes an owner's workspace, and those of their runs.
    pub async fn destroy_all(&self, owner: &Owner) -> Result<(), WorkspaceError> {
        let folder = self.0.root.join(self.of_owner(owner).id.owner());
        self.of_owner(owner).locked(move |_| Ok(fill::destroy(&folder)?)).await
    }

    /// Deletes the workspaces of those of these runs that have one.
    pub async fn destroy_of_runs(&self, runs: &[(Owner, RunId)]) -> Result<(), WorkspaceError> {
        let mut own: Vec<_> = runs.iter().map(|(owner, run)| self.of_run(owner, run)).collect();
        let existing = blocking(move || {
            own.retain(|workspace| workspace.folder().exists());
            Ok(own)
        });
        for workspace in existing.await? {
            if let Err(error) = workspace.destroy().await {
                tracing::warn!("{} is left on disk: {error}", workspace.folder().display());
            }
        }
        Ok(())
    }

    fn named(&self, owner: &Owner, name: String) -> Workspace {
        let owner = folder_name(&[&owner.key, owner.user_or_empty()]).into();
        Workspace {
            shared: self.0.clone(),
            id: WorkspaceId { owner, name: name.into() },
            holder: None,
            seen: None,
            overlay: None,
        }
    }
}

/// A hash, so that any text gives a safe name, even where the disk ignores case.
fn folder_name(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

#[derive(Clone)]
pub struct Workspace {
    shared: Arc<Shared>,
    id: WorkspaceId,
    holder: Option<RunId>,
    /// Set on a handle that is `watched` for conflicts.
    seen: Option<Arc<Mutex<Seen>>>,
    overlay: Option<Arc<Overlay>>,
}

impl PartialEq for Workspace {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Workspace {
    /// The path as listings show it, if it is one that a workspace can hold.
    pub fn normal_path(path: &str) -> Result<String, WorkspaceError> {
        path::normal(path)
    }

    /// The id of the run or project whose own it is, unless it is the owner's.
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

    /// The file and its length. It stays as it is, whatever is written meanwhile.
    pub async fn open(&self, path: &str) -> Result<(File, u64), WorkspaceError> {
        let (file, stored) = self.open_version(path).await?;
        self.note_seen(&path::normal(path)?, stored);
        Ok((file, stored.shape.size()))
    }

    /// Replaces the file in one step, and returns once it is on disk.
    pub async fn write(&self, path: &str, content: Vec<u8>) -> Result<(), WorkspaceError> {
        self.write_all([(path.to_owned(), content)]).await
    }

    /// The same for many files, with one look at what is there. If any cannot be held, none is written.
    pub async fn write_all(
        &self,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<(), WorkspaceError> {
        self.write_all_as(files, false).await
    }

    /// The same, and with `programs` they are all made executable.
    pub async fn write_all_as(
        &self,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
        programs: bool,
    ) -> Result<(), WorkspaceError> {
        let files = files.into_iter().map(|(path, content)| Ok((path::normal(&path)?, content)));
        let files = files.collect::<Result<Vec<_>, WorkspaceError>>()?;
        if files.is_empty() {
            return Ok(());
        }
        self.locked(move |workspace| {
            let disk = Disk::create(&workspace.folder())?;
            let tree = disk.tree()?;
            // An edited script stays a script.
            let executable = |path: &String| {
                programs || tree.get(path).is_some_and(|stored| stored.shape.is_executable())
            };
            let mut room = Room::new(&tree, workspace.limit());
            for (path, content) in &files {
                // New content that was made from an older version lacks a change, whatever it holds.
                let was_read = workspace.has_seen(path);
                if workspace.discover(path, tree.get(path))
                    && (was_read || !conflicts::extends(&disk, path, &content[..])?)
                {
                    return Err(WorkspaceError::Conflict { path: path.clone() });
                }
                room.put(
                    path,
                    Shape::File { size: content.len() as u64, executable: executable(path) },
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
        let path = path::normal(path)?;
        self.locked(move |workspace| {
            let disk = workspace.disk_with(&path)?;
            disk.remove(&path).map_err(|error| path::explain(&path, error))?;
            for folder in path::folders_of(&path) {
                if disk.remove_if_empty(folder).is_err() {
                    break;
                }
            }
            Ok(disk.sync_folders_of([path.as_str()])?)
        })
        .await
    }

    /// Every file, sorted by path.
    pub async fn list(&self) -> Result<Vec<FileEntry>, WorkspaceError> {
        Ok(tree::files(self.tree().await?))
    }

    /// Those of these files that there are, sorted by path. It looks at no others.
    pub async fn list_only(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> Result<Vec<FileEntry>, WorkspaceError> {
        let paths: Vec<_> = paths.into_iter().collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        self.locked(move |workspace| {
            let Some(disk) = Disk::open(&workspace.folder())? else { return Ok(Vec::new()) };
            let found = |path: String| disk.open_file(&path).ok().map(|(_, stored)| (path, stored));
            Ok(tree::files(paths.into_iter().filter_map(found).collect()))
        })
        .await
    }

    /// Fails if no file could be written at `path` now.
    pub async fn check_room(&self, path: &str) -> Result<(), WorkspaceError> {
        let empty = Shape::File { size: 0, executable: false };
        Room::new(&self.tree().await?, self.limit()).put(&path::normal(path)?, empty)
    }

    /// Makes this workspace a copy of `source`, in one step. Once that is done, it does nothing.
    pub async fn fill_from(&self, source: &Workspace) -> Result<(), WorkspaceError> {
        let (target, source) = (self.clone(), source.clone());
        blocking(move || {
            source.fill_overlay()?;
            let _both = target.shared.locks.hold(vec![target.id.clone(), source.id.clone()]);
            Ok(fill::once(&target.folder(), &source.folder())?)
        })
        .await
    }

    /// The files that are new or changed since `fill_from`. Without that, all of them.
    pub async fn made(&self) -> Result<Vec<FileEntry>, WorkspaceError> {
        self.locked(|workspace| Ok(tree::files(fill::since(&workspace.folder())?))).await
    }

    pub async fn destroy(&self) -> Result<(), WorkspaceError> {
        self.locked(|workspace| Ok(fill::destroy(&workspace.folder())?)).await
    }

    pub(super) fn id(&self) -> &WorkspaceId {
        &self.id
    }

    pub(super) async fn tree(&self) -> Result<Tree, WorkspaceError> {
        self.locked(|workspace| Ok(Disk::tree_at(&workspace.folder())?)).await
    }

    pub(super) async fn open_version(&self, path: &str) -> Result<(File, Stored), WorkspaceError> {
        let (workspace, path) = (self.clone(), path::normal(path)?);
        blocking(move || {
            workspace.fill_overlay()?;
            workspace
                .disk_with(&path)?
                .open_file(&path)
                .map_err(|error| path::explain(&path, error))
        })
        .await
    }

    fn disk_with(&self, path: &str) -> Result<Disk, WorkspaceError> {
        Disk::open(&self.folder())?.ok_or_else(|| WorkspaceError::NotFound { path: path.into() })
    }

    fn folder(&self) -> PathBuf {
        self.shared.root.join(&*self.id.owner).join(&*self.id.name)
    }

    fn limit(&self) -> u64 {
        self.shared.limit.load(Ordering::Relaxed)
    }

    async fn locked<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, WorkspaceError> + Send + 'static,
    ) -> Result<T, WorkspaceError> {
        let workspace = self.clone();
        blocking(move || {
            workspace.fill_overlay()?;
            let _held = workspace.shared.locks.hold(vec![workspace.id.clone()]);
            work(&workspace)
        })
        .await
    }
}

/// Does disk work off the arbiters. Once begun it is finished, even if the caller has gone.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, WorkspaceError> + Send + 'static,
) -> Result<T, WorkspaceError> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

impl From<WorkspaceError> for ghostswarm_protocol::RunError {
    fn from(error: WorkspaceError) -> Self {
        match error {
            WorkspaceError::Io(_) => {
                Self::new(ghostswarm_protocol::ErrorCode::StorageFailed, error.to_string())
            }
            _ => Self::invalid("files", error.to_string()),
        }
    }
}
