//! Copies the differences between a stored workspace and a container, a chunk at a time.

use std::io::{Read, Write};

use super::{
    Workspace, WorkspaceError,
    connection::{Connection, ConnectionError, IO_TIMEOUT, Request},
    container::Container,
    workspace::{Changes, EntryKind, PendingChanges, Saved, Version, blocking, bytes_in},
};

const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum TransferError {
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
}

/// Makes the container's folder, which can hold `limit` bytes, equal to the workspace.
pub(super) async fn send(
    workspace: &Workspace,
    container: &mut Container,
    limit: u64,
) -> Result<(), TransferError> {
    let Container { connection, held, .. } = container;
    let tree = workspace.tree().await?;
    if bytes_in(&tree) > limit {
        return Err(WorkspaceError::Full { limit }.into());
    }
    // Reverse order removes a folder's contents before the folder.
    for (path, _) in held.iter().rev().filter(|(path, had)| tree.get(*path) != Some(had)) {
        connection.request(&Request::Remove { path }).await?;
    }
    held.retain(|path, had| tree.get(path) == Some(had));
    for (path, stored) in tree {
        if held.contains_key(&path) {
            continue;
        }
        if stored.kind == EntryKind::Folder {
            connection.request(&Request::MakeFolder { path: &path }).await?;
            held.insert(path, stored);
        } else if let Some(sent) = send_file(workspace, connection, &path).await? {
            held.insert(path, sent);
        }
    }
    Ok(())
}

/// Sends a file, and returns the version that was sent. The file may have been replaced or deleted
/// since it was listed.
async fn send_file(
    workspace: &Workspace,
    connection: &Connection,
    path: &str,
) -> Result<Option<Version>, TransferError> {
    let (mut file, stored) = match workspace.open_version(path).await {
        Ok(opened) => opened,
        Err(WorkspaceError::NotFound { .. } | WorkspaceError::BadPath { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let Version { kind: EntryKind::File { size, executable }, modified_ns } = stored else {
        return Ok(None);
    };
    connection.request(&Request::Put { path, size, executable, modified_ns }).await?;
    for length in chunks(size) {
        let mut chunk = vec![0; length];
        (file, chunk) =
            blocking(move || Ok(file.read_exact(&mut chunk).map(|()| (file, chunk))?)).await?;
        connection.send(chunk).await?;
    }
    Ok(Some(stored))
}

/// Saves what the code changed. Only files that fit the workspace's quota are fetched.
pub(super) async fn receive(
    workspace: &Workspace,
    container: &mut Container,
) -> Result<Saved, TransferError> {
    let Container { connection, held, .. } = container;
    let changes: Changes = connection.read_response(IO_TIMEOUT).await?;
    if changes.is_empty() {
        return Ok(Saved::default());
    }
    let pending = PendingChanges::begin(workspace, changes, std::mem::take(held)).await?;
    connection
        .request(&Request::Get { paths: pending.files().map(|(path, _)| path).collect() })
        .await?;
    for (path, size) in pending.files() {
        let mut file = pending.create(path).await?;
        for length in chunks(size) {
            let chunk = connection.bytes(length).await?;
            file = blocking(move || Ok(file.write_all(&chunk).map(|()| file)?)).await?;
        }
    }
    let saved;
    (saved, *held) = pending.commit().await?;
    Ok(saved)
}

fn chunks(size: u64) -> impl Iterator<Item = usize> {
    (0..size).step_by(CHUNK_BYTES as usize).map(move |done| (size - done).min(CHUNK_BYTES) as usize)
}
