//! The folder in which a backup is made. It holds a copy of the database, so it must not outlive a
//! command that is killed.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::data_dir::TEMP_PREFIX;

const LOCK: &str = "backup.lock";

pub struct ScratchDir {
    _lock: File,
    folder: TempDir,
}

impl ScratchDir {
    pub fn new_in(parent: &Path) -> Result<Self> {
        remove_stale_scratch_dirs(parent);
        let make = || -> Result<Self> {
            let folder = TempDir::with_prefix_in(TEMP_PREFIX, parent)?;
            // The lock file gets its name only once it is locked, so that no other process takes
            // this folder for a stale one.
            let lock = tempfile::NamedTempFile::new_in(&folder)?;
            lock.as_file().lock()?;
            Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
        };
        make().with_context(|| format!("cannot write in {}", parent.display()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the scratch folders that killed backups have left in `parent`.
pub fn remove_stale_scratch_dirs(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_temporary = entry.file_name().to_string_lossy().starts_with(TEMP_PREFIX);
        if is_temporary
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
