//! Which workspace a run works in, and the files that it leaves there.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    protocol::{Artifact, ErrorCode, Files, RunError},
    run::Run,
    sandbox::{FileEntry, Workspace, WorkspaceError},
};

const UNSAFE_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl From<WorkspaceError> for RunError {
    fn from(error: WorkspaceError) -> Self {
        match error {
            WorkspaceError::Io(_) => Self::new(ErrorCode::StorageFailed, error.to_string()),
            _ => Self::invalid("files", error.to_string()),
        }
    }
}

/// Writes the files that came with a request.
pub(crate) async fn stock(workspace: &Workspace, files: Files) -> Result<(), RunError> {
    Ok(workspace.write_all(files.into_iter().map(|(path, text)| (path, text.into_bytes()))).await?)
}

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
    files.into_iter().map(artifact).collect()
}
