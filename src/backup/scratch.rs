//! The folder in which a backup is made. It holds a copy of the database, so it must not outlive a
//! command that is killed.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::home::DRAFT;

const LOCK: &str = "backup.lock";

pub struct Scratch {
    _lock: File,
    folder: TempDir,
}

impl Scratch {
    pub fn new_in(parent: &Path) -> Result<Self> {
        sweep(parent);
        let make = || -> Result<Self> {
            let folder = TempDir::with_prefix_in(DRAFT, parent)?;
            // It gets its name once it is held, so that no sweep finds it free.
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

/// Removes what backups that were killed have left in a folder.
pub fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_draft = entry.file_name().to_string_lossy().starts_with(DRAFT);
        if is_draft && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
