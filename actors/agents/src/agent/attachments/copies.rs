//! The copies of attachments in a workspace: where they are saved, and when they are deleted.

use chrono::DateTime;
use ghostswarm_protocol::{Owner, RunError, RunId, ports::InputFile, safe_file_name};
use ghostswarm_runs::{
    run::Run,
    sandbox::{FileEntry, Workspace, WorkspaceError},
};
use ghostswarm_store::{
    attached_files::{self, AttachedFile},
    messages::hash,
};

use crate::services::Services;

/// The folder for an attachment whose name is taken by another file.
const FOLDER: &str = "attachments";

/// The copies that one run saves. Those of a run that may not be stored are deleted by
/// [`Self::remove_unstored`], or soon after this value is dropped.
pub(super) struct Copies {
    workspace: Workspace,
    unstored: Vec<AttachedFile>,
}

impl Copies {
    pub fn new(workspace: &Workspace) -> Self {
        Self { workspace: workspace.unwatched(), unstored: Vec::new() }
    }

    /// Saves a file unless the workspace has it already, and returns its path. No other file is
    /// replaced. `is_new` is false for a file that an earlier turn brought.
    pub async fn save(
        &mut self,
        run: &Run,
        services: &Services,
        file: &InputFile,
        is_new: bool,
    ) -> Result<String, WorkspaceError> {
        let name = safe_file_name(file.name.rsplit('/').next().unwrap_or_default());
        let (entry, is_written) = match self.place(&name, &file.bytes).await? {
            Some(placed) => placed,
            None => {
                let path = format!("{FOLDER}/{}/{name}", hex::encode(&hash(&[&file.bytes])[..4]));
                let placed = self.place(&path, &file.bytes).await?;
                placed.ok_or(WorkspaceError::Conflict { path })?
            }
        };
        let (path, project) = (entry.path.clone(), self.workspace.project().map(Into::into));
        let copy = AttachedFile { project, modified: version(&entry), path: entry.path };
        // A run's own workspace is deleted with the run anyway.
        let is_shared = self.workspace.holder().is_none() || copy.project.is_some();
        if !run.is_stored() {
            if is_written {
                // The record lets the next start delete the file after a crash. It has no path,
                // because a file's name is the user's text.
                let project = self.workspace.holder().map(|id| id.as_str().to_owned());
                let record = AttachedFile { project, path: String::new(), modified: copy.modified };
                let id = run.id().root();
                services.store.queue(move |db| attached_files::keep(db, &id, &record));
                self.unstored.push(copy);
                services.store.flush().await;
            }
        } else if is_shared && (is_written || is_new) {
            let record = if is_written { attached_files::keep } else { attached_files::share };
            let id = run.id().root();
            services.store.queue(move |db| record(db, &id, &copy));
        }
        if is_written {
            self.workspace.mark_tainted(vec![path.clone()]).await?;
        }
        Ok(path)
    }

    /// Returns the file at `path` and whether this call wrote it, or `None` if something else is there.
    async fn place(
        &self,
        path: &str,
        bytes: &[u8],
    ) -> Result<Option<(FileEntry, bool)>, WorkspaceError> {
        let entry =
            async || self.workspace.list_only([path.to_owned()]).await.map(|mut it| it.pop());
        if entry().await?.is_none() {
            // This handle refuses to replace a file that someone has written meanwhile.
            match self.workspace.watched(DateTime::UNIX_EPOCH).write(path, bytes.into()).await {
                Ok(()) => return Ok(entry().await?.map(|entry| (entry, true))),
                Err(WorkspaceError::Conflict { .. } | WorkspaceError::BadPath { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let Some(entry) = entry().await?.filter(|entry| entry.size == bytes.len() as u64) else {
            return Ok(None);
        };
        Ok((self.workspace.read(path).await? == bytes).then_some((entry, false)))
    }

    pub async fn remove_unstored(mut self) -> Result<(), WorkspaceError> {
        while let Some(copy) = self.unstored.last() {
            remove_if_unchanged(&self.workspace, copy).await?;
            self.unstored.pop();
        }
        Ok(())
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        let (workspace, copies) = (self.workspace.clone(), std::mem::take(&mut self.unstored));
        if let (false, Ok(runtime)) = (copies.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                for copy in &copies {
                    if let Err(error) = remove_if_unchanged(&workspace, copy).await {
                        tracing::warn!(
                            "an attachment that may not be stored is left on disk: {error}"
                        );
                    }
                }
            });
        }
    }
}

/// Deletes the attachments that these runs put into their owners' workspaces or into projects'. A
/// file stays if it has been changed since, or if another run was given it too.
pub(crate) async fn remove_attachments(
    services: &Services,
    runs: Vec<(Owner, RunId)>,
) -> Result<(), RunError> {
    remove_recorded(services, runs, |_| true).await
}

/// Deletes the attachments of a run that may not be stored, which a crash has left behind.
pub(crate) async fn remove_unstored_attachments(
    services: &Services,
    owner: &Owner,
    run: &RunId,
) -> Result<(), RunError> {
    remove_recorded(services, vec![(owner.clone(), run.clone())], |copy| copy.path.is_empty()).await
}

async fn remove_recorded(
    services: &Services,
    runs: Vec<(Owner, RunId)>,
    is_wanted: fn(&AttachedFile) -> bool,
) -> Result<(), RunError> {
    let copies = services.store.read_committed(move |db| attached_files::only_of(db, &runs));
    for (owner, copy) in copies.await?.iter().filter(|(_, copy)| is_wanted(copy)) {
        let workspace = match &copy.project {
            Some(project) => services.workspaces.of_run(owner, &project.as_str().into()),
            None => services.workspaces.of_owner(owner),
        };
        remove_if_unchanged(&workspace, copy).await?;
        services.sandbox.release_containers(&workspace);
    }
    Ok(())
}

async fn remove_if_unchanged(
    workspace: &Workspace,
    copy: &AttachedFile,
) -> Result<(), WorkspaceError> {
    let entries = match copy.path.as_str() {
        "" => workspace.list().await?,
        path => workspace.list_only([path.to_owned()]).await?,
    };
    if let Some(entry) = entries.iter().find(|entry| version(entry) == copy.modified) {
        workspace.delete(&entry.path).await?;
    }
    Ok(())
}

fn version(entry: &FileEntry) -> i64 {
    entry.modified.timestamp_nanos_opt().unwrap_or_default()
}
