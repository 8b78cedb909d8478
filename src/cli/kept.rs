//! Files in the data folder by which a command that is run again goes on where it stopped.

use std::{
    fs::{DirBuilder, File, TryLockError},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{config::Sources, home::Home};

/// What the config on this machine says of the nodes' models, which is part of a work's identity.
pub fn configured_models(sources: &Sources) -> Option<Value> {
    // A running server may have variables that its config needs, and that we lack.
    let config = sources.load().ok()?;
    let endpoints = config.nodes.iter().map(|node| &node.endpoint);
    let models: Vec<_> = endpoints.map(|each| (&each.model, &each.extra_body)).collect();
    Some(json!([models, config.builtin.model]))
}

/// Opens the file of the work that `identity` names, to read and append. No other command can
/// have it until it is closed.
pub fn open(
    home: &Home,
    folder: &str,
    command: &str,
    identity: &[&[u8]],
) -> Result<(PathBuf, File)> {
    let name =
        identity.iter().fold(Sha256::new(), |all, part| all.chain_update(Sha256::digest(part)));
    let folder = home.0.join(folder);
    let path = folder.join(format!("{}.jsonl", hex::encode(&name.finalize()[..12])));
    let cannot = || format!("cannot keep the results in {}", path.display());

    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).with_context(cannot)?;
    let file =
        File::options().read(true).append(true).create(true).open(&path).with_context(cannot)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another `ghostswarm {command}` is at work on this file; wait for it, or stop it")
        }
        locked => locked.with_context(cannot)?,
    }
    Ok((path, file))
}
