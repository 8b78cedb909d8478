//! Copying what differs between a stored workspace and a container, a chunk at a time.

use std::io::{Read, Write};

use super::{
    Workspace, WorkspaceError,
    container::Container,
    link::{Link, LinkError, Order, PATIENCE},
    workspace::{Changes, Saved, Shape, Stored, blocking, bytes_in},
};

const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum TransferError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
}

/// Makes the container's folder, which has room for `limit` bytes, equal to the workspace.
pub(super) async fn send(
    workspace: &Workspace,
    container: &mut Container,
    limit: u64,
) -> Result<(), TransferError> {
    let Container { link, held, .. } = container;
    let tree = workspace.tree().await?;
    if bytes_in(&tree) > limit {
        return Err(WorkspaceError::Full { limit }.into());
    }
    // Backwards, so that a folder is empty when its turn comes.
    for (path, _) in held.iter().rev().filter(|(path, had)| tree.get(*path) != Some(had)) {
        link.order(&Order::Remove { path }).await?;
    }
    held.retain(|path, had| tree.get(path) == Some(had));
    for (path, stored) in tree {
        if held.contains_key(&path) {
            continue;
        }
        if stored.shape == Shape::Folder {
            link.order(&Order::MakeFolder { path: &path }).await?;
            held.insert(path, stored);
        } else if let Some(sent) = send_file(workspace, link, &path).await? {
            held.insert(path, sent);
        }
    }
    Ok(())
}

/// The version that was sent. Since it was listed, the file may have been replaced or deleted.
async fn send_file(
    workspace: &Workspace,
    link: &Link,
    path: &str,
) -> Result<Option<Stored>, TransferError> {
    let (mut file, stored) = match workspace.open_version(path).await {
        Ok(opened) => opened,
        Err(WorkspaceError::NotFound { .. } | WorkspaceError::BadPath { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let Stored { shape: Shape::File { size, executable }, modified_ns } = stored else {
        return Ok(None);
    };
    link.order(&Order::Put { path, size, executable, modified_ns }).await?;
    for length in chunks(size) {
        let mut chunk = vec![0; length];
        (file, chunk) =
            blocking(move || Ok(file.read_exact(&mut chunk).map(|()| (file, chunk))?)).await?;
        link.send(chunk).await?;
    }
    Ok(Some(stored))
}

/// Stores what the code changed. Only files that the workspace has room for leave the container.
pub(super) async fn receive(
    workspace: &Workspace,
    container: &mut Container,
) -> Result<Saved, TransferError> {
    let Container { link, held, .. } = container;
    let changes: Changes = link.answer(PATIENCE).await?;
    if changes.is_empty() {
        return Ok(Saved::default());
    }
    let delivery = workspace.expect(changes, std::mem::take(held)).await?;
    link.order(&Order::Get { paths: delivery.files().map(|(path, _)| path).collect() }).await?;
    for (path, size) in delivery.files() {
        let mut file = delivery.create(path).await?;
        for length in chunks(size) {
            let chunk = link.bytes(length).await?;
            file = blocking(move || Ok(file.write_all(&chunk).map(|()| file)?)).await?;
        }
    }
    let saved;
    (saved, *held) = delivery.commit().await?;
    Ok(saved)
}

fn chunks(size: u64) -> impl Iterator<Item = usize> {
    (0..size).step_by(CHUNK_BYTES as usize).map(move |done| (size - done).min(CHUNK_BYTES) as usize)
}
