//! File operations on one workspace's folder. Every function blocks. Every untrusted path goes
//! through cap-std, which keeps it inside `files`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata, OpenOptions},
};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::lock;

use super::{
    id::folder_name,
    path,
    tree::{EntryKind, Tree, Version},
};

const FILES: &str = "files";
const INCOMING: &str = "incoming";
/// Staged files older than this were left behind by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Disk {
    folder: PathBuf,
    pub files: Dir,
}

impl Disk {
    /// Returns `None` if nothing was ever written to the workspace.
    pub fn open(folder: &Path) -> io::Result<Option<Self>> {
        let files = if_present(Dir::open_ambient_dir(folder.join(FILES), ambient_authority()))?;
        Ok(files.map(|files| Self { folder: folder.into(), files }))
    }

    pub fn create(folder: &Path) -> io::Result<Self> {
        create_folder(&folder.join(FILES))?;
        Self::open(folder)?.ok_or(ErrorKind::NotFound.into())
    }

    pub fn tree_at(folder: &Path) -> io::Result<Tree> {
        Self::open(folder)?.map_or(Ok(Tree::new()), |disk| disk.tree())
    }

    /// Lists the workspace. Entries that no call can have stored, such as a link made by hand, are
    /// left out.
    pub fn tree(&self) -> io::Result<Tree> {
        let (mut tree, mut folders) = (Tree::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in self.files.read_dir(format!("./{folder}"))? {
                let entry = entry?;
                let Ok(name) = entry.file_name().into_string() else {
                    continue;
                };
                let (path, metadata) = (format!("{folder}{name}"), entry.metadata()?);
                if path::check_normalized(&path).is_err() {
                    continue;
                }
                if metadata.is_dir() {
                    folders.push(format!("{path}/"));
                    tree.insert(path, Version::FOLDER);
                } else if metadata.is_file() {
                    tree.insert(path, version(&metadata)?);
                }
            }
        }
        Ok(tree)
    }

    pub fn open_file(&self, path: &str) -> io::Result<(File, Version)> {
        let kind = self.files.symlink_metadata(path)?;
        if !kind.is_file() {
            let why = if kind.is_dir() { ErrorKind::IsADirectory } else { ErrorKind::NotFound };
            return Err(why.into());
        }
        let file = self.files.open(path)?;
        let stored = version(&file.metadata()?)?;
        Ok((file.into_std(), stored))
    }

    pub fn staging(&self) -> io::Result<Staging> {
        let incoming = self.folder.join(INCOMING);
        fs::create_dir_all(&incoming)?;
        for entry in fs::read_dir(&incoming)?.flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|then| then.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                if_present(fs::remove_dir_all(entry.path()))?;
            }
        }
        let folder = incoming.join(uuid::Uuid::now_v7().simple().to_string());
        fs::create_dir(&folder)?;
        Ok(Staging { files: Dir::open_ambient_dir(&folder, ambient_authority())?, folder })
    }

    /// Moves a staged file to its path. [`Self::sync_folders_of`] makes the move durable.
    pub fn place(&self, staging: &Staging, path: &str, executable: bool) -> io::Result<Version> {
        let name = folder_name(&[path]);
        let file = staging.files.open_with(&name, OpenOptions::new().write(true))?.into_std();
        if executable {
            mode::make_executable(&file)?;
        }
        file.set_modified(unique_now())?;
        file.sync_all()?;
        if let Some(folder) = path::folders_of(path).next() {
            self.files.create_dir_all(folder)?;
        }
        if self.files.symlink_metadata(path).is_ok_and(|old| old.is_dir()) {
            self.remove_if_empty(path)?;
        }
        staging.files.rename(&name, &self.files, path)?;
        version(&Metadata::from_file(&file)?)
    }

    /// Removes a file or an empty folder.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        if self.files.symlink_metadata(path)?.is_dir() {
            self.remove_if_empty(path)
        } else {
            self.files.remove_file(path)
        }
    }

    pub fn remove_if_empty(&self, folder: &str) -> io::Result<()> {
        self.files.remove_dir(folder)
    }

    pub fn sync_folders_of<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
        let folders: BTreeSet<_> = paths.into_iter().flat_map(path::folders_of).collect();
        // Only Unix can sync a folder.
        for folder in folders.into_iter().chain(["."]).filter(|_| cfg!(unix)) {
            match self.files.open(folder) {
                Ok(folder) => folder.sync_all()?,
                Err(gone)
                    if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&gone.kind()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A folder for files that are not yet in place. Dropping it deletes those that are still there.
pub(super) struct Staging {
    folder: PathBuf,
    files: Dir,
}

impl Staging {
    pub fn open(&self, path: &str) -> io::Result<File> {
        Ok(self.files.open(folder_name(&[path]))?.into_std())
    }

    pub fn create(&self, path: &str) -> io::Result<File> {
        Ok(self.files.create(folder_name(&[path]))?.into_std())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The folder is empty unless a call was interrupted. Deleting its files could then block an
        // actor's thread, so that is done in the background.
        if fs::remove_dir(&self.folder).is_err()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let folder = std::mem::take(&mut self.folder);
            runtime.spawn_blocking(|| fs::remove_dir_all(folder));
        }
    }
}

pub(super) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Creates a folder and its missing parents, and syncs them to disk.
fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().take(missing).try_for_each(sync_parent)
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) if cfg!(unix) => File::open(Path::new(".").join(parent))?.sync_all(),
        _ => Ok(()),
    }
}

fn version(metadata: &Metadata) -> io::Result<Version> {
    let modified = DateTime::<Utc>::from(metadata.modified()?.into_std());
    Ok(Version {
        kind: EntryKind::File { size: metadata.len(), executable: mode::is_executable(metadata) },
        modified_ns: modified.timestamp_nanos_opt().unwrap_or_default(),
    })
}

/// Returns a modification time that no other write has. The kernel's clock for files ticks only
/// every few milliseconds, which would let two versions look alike.
fn unique_now() -> SystemTime {
    static LAST: Mutex<SystemTime> = Mutex::new(SystemTime::UNIX_EPOCH);
    let mut last = lock(&LAST);
    *last = SystemTime::now().max(*last + Duration::from_micros(1));
    *last
}

#[cfg(unix)]
mod mode {
    use std::{fs, io, os::unix::fs::PermissionsExt};

    use cap_std::fs::{Metadata, MetadataExt};

    const OWNER_EXECUTES: u32 = 0o100;

    pub fn is_executable(metadata: &Metadata) -> bool {
        metadata.mode() & OWNER_EXECUTES != 0
    }

    pub fn make_executable(file: &fs::File) -> io::Result<()> {
        let mode = file.metadata()?.permissions().mode();
        file.set_permissions(fs::Permissions::from_mode(mode | OWNER_EXECUTES))
    }
}

/// Other systems have no executable bit.
#[cfg(not(unix))]
mod mode {
    pub fn is_executable(_: &cap_std::fs::Metadata) -> bool {
        false
    }

    pub fn make_executable(_: &std::fs::File) -> std::io::Result<()> {
        Ok(())
    }
}
