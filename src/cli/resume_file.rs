//! Files in the data folder that let `batch` and `eval` resume where an earlier run of the command
//! stopped.

use std::{
    fs::{DirBuilder, File, TryLockError},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{config::ConfigSources, data_dir::DataDir};

/// Returns the models that the local config names. They are part of the identity of a batch or an
/// evaluation, so that results from other models are never reused.
pub fn configured_models(sources: &ConfigSources) -> Option<Value> {
    // The config may fail to load here, because a running server can have variables that this
    // process lacks.
    let config = sources.load().ok()?;
    let endpoints = config.nodes.iter().map(|node| &node.endpoint);
    let models: Vec<_> = endpoints.map(|each| (&each.model, &each.extra_body)).collect();
    Some(json!([models, config.builtin.model]))
}

/// Returns a short hash of the parts of an identity.
pub fn name(identity: &[&[u8]]) -> String {
    let name =
        identity.iter().fold(Sha256::new(), |all, part| all.chain_update(Sha256::digest(part)));
    hex::encode(&name.finalize()[..12])
}

/// Opens and locks the file that belongs to `identity`, for reading and appending. No other command
/// can open it until it is closed.
pub fn open(
    data_dir: &DataDir,
    folder: &str,
    command: &str,
    identity: &[&[u8]],
) -> Result<(PathBuf, File)> {
    let folder = data_dir.0.join(folder);
    let path = folder.join(format!("{}.jsonl", name(identity)));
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
