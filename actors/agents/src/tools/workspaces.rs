//! The files that a request brings into a workspace, and the artifacts that a run leaves there.

use ghostswarm_protocol::{Artifact, FileContent, Files, RunError};
use ghostswarm_runs::{
    run::Run,
    sandbox::{FileEntry, Workspace, WorkspaceError},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNSAFE_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Writes the files that came with a request.
pub(crate) async fn write_request_files(
    workspace: &Workspace,
    files: Files,
) -> Result<(), RunError> {
    let (programs, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(_, file)| file.is_executable());
    for (files, executable) in [(others, false), (programs, true)] {
        let decoded = files.into_iter().map(|(path, file)| Ok((bytes_of(&path, &file)?, path)));
        let decoded = decoded.collect::<Result<Vec<_>, RunError>>()?;
        workspace
            .write_all_as(decoded.into_iter().map(|(bytes, path)| (path, bytes)), executable)
            .await?;
    }
    Ok(())
}

/// Refuses files that no workspace could hold, before a run is started for them.
pub(crate) fn check_request_files(files: Option<&Files>) -> Result<(), RunError> {
    files.into_iter().flatten().try_for_each(|(path, file)| {
        Workspace::normal_path(path)?;
        if matches!(file, FileContent::Text(_)) { Ok(()) } else { bytes_of(path, file).map(drop) }
    })
}

fn bytes_of(path: &str, file: &FileContent) -> Result<Vec<u8>, RunError> {
    file.to_bytes()
        .ok_or_else(|| RunError::invalid("files", format!("the `base64` of {path:?} is not valid")))
}

/// The files that came with a chat that may not be stored. Those that the chat leaves unchanged are
/// deleted by [`Self::remove`], or soon after this value is dropped.
pub(crate) struct UnstoredFiles(Workspace, Vec<FileEntry>);

impl UnstoredFiles {
    pub async fn in_workspace(workspace: &Workspace) -> Result<Self, RunError> {
        Ok(Self(workspace.clone(), workspace.list().await?))
    }

    pub async fn remove(mut self) -> Result<(), RunError> {
        let removed = remove_unchanged(&self.0, &self.1).await;
        self.1.clear();
        Ok(removed?)
    }
}

impl Drop for UnstoredFiles {
    fn drop(&mut self) {
        let (workspace, given) = (self.0.clone(), std::mem::take(&mut self.1));
        if let (false, Ok(runtime)) = (given.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { remove_unchanged(&workspace, &given).await });
        }
    }
}

/// Deletes the files that are still as in `given`, which must be sorted by path. If no other file
/// remains, it deletes the workspace too.
pub(crate) async fn remove_unchanged(
    workspace: &Workspace,
    given: &[FileEntry],
) -> Result<(), WorkspaceError> {
    let is_given = |file: &FileEntry| {
        given
            .binary_search_by(|other| other.path.cmp(&file.path))
            .is_ok_and(|at| given[at] == *file)
    };
    let (unchanged, made): (Vec<_>, Vec<_>) =
        workspace.list().await?.into_iter().partition(is_given);
    if made.is_empty() {
        return workspace.destroy().await;
    }
    for file in unchanged {
        workspace.delete(&file.path).await?;
    }
    Ok(())
}

/// Describes the files as a run's artifacts, and notes them for its client.
pub(crate) fn artifacts(
    run: &Run,
    workspace: &Workspace,
    files: impl IntoIterator<Item = FileEntry>,
) -> Vec<Artifact> {
    let query = match (workspace.project(), workspace.holder(), &run.owner().user) {
        (Some(project), ..) => format!("?project={project}"),
        (_, Some(run), _) => format!("?run={run}"),
        (.., Some(user)) => format!("?user={}", utf8_percent_encode(user, UNSAFE_IN_PATH)),
        _ => String::new(),
    };
    let artifact = |FileEntry { path, size, .. }| Artifact {
        url: format!("/api/files/{}{query}", utf8_percent_encode(&path, UNSAFE_IN_PATH)),
        path,
        size,
    };
    let artifacts: Vec<_> = files.into_iter().map(artifact).collect();
    run.note_files(workspace.holder(), artifacts.iter().map(|artifact| &artifact.path));
    artifacts
}
