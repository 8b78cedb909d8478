//! The set of all workspaces, from which the one of an owner, a run or a project is obtained.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use ghostswarm_protocol::{Owner, RunId};

use super::{
    disk,
    error::WorkspaceError,
    fill,
    handle::{Workspace, blocking},
    id::{WorkspaceId, folder_name},
    location::{Location, Root},
    locks::Locks,
};

#[derive(Clone)]
pub struct Workspaces(Arc<Root>);

impl Workspaces {
    /// `limit_bytes` applies to each workspace. Folders are created on the first write.
    pub fn new(root: PathBuf, limit_bytes: u64) -> Self {
        Self(Arc::new(Root { path: root, limit: limit_bytes.into(), locks: Locks::default() }))
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.0.limit.store(limit_bytes, Ordering::Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.0.limit.load(Ordering::Relaxed)
    }

    /// Deletes the root folder, with every workspace in it.
    pub async fn remove(&self) -> Result<(), WorkspaceError> {
        let root = self.0.path.clone();
        blocking(move || Ok(disk::if_present(std::fs::remove_dir_all(root)).map(drop)?)).await
    }

    pub fn of_owner(&self, owner: &Owner) -> Workspace {
        Workspace::new(self.location(owner, "own".into()), None)
    }

    /// Returns a run's workspace, or a project's if `run` is a project's id.
    pub fn of_run(&self, owner: &Owner, run: &RunId) -> Workspace {
        Workspace::new(self.location(owner, folder_name(&[run.as_str()])), Some(run.clone()))
    }

    /// Deletes an owner's workspace, and those of their runs.
    pub async fn destroy_all(&self, owner: &Owner) -> Result<(), WorkspaceError> {
        let folder = self.0.path.join(self.of_owner(owner).id().owner());
        self.of_owner(owner).locked(move |_| Ok(fill::destroy(&folder)?)).await
    }

    /// Deletes the workspaces of these runs. A run that has none is skipped.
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

    fn location(&self, owner: &Owner, name: String) -> Location {
        Location { root: self.0.clone(), id: WorkspaceId::new(owner, name) }
    }
}
