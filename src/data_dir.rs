//! The data folder, and how the processes that share it keep out of each other's way.
//!
//! The locks are the operating system's, so a process that is killed leaves none behind.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use chrono::{DateTime, Utc};
use ghostswarm_net::Secret;
use ghostswarm_runs::run::Processes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A process holds this lock while it starts, so that no other process is half started when it
/// looks for them.
const START_LOCK: &str = "start.lock";
const SERVER_LOCK: &str = "server.lock";
const SERVER_INFO: &str = "server.json";
/// This folder has one locked file for each command that runs a temporary server.
const COMMANDS: &str = "commands";
/// This folder has a subfolder for each running `worker`, named like its file in `COMMANDS`.
const WORKERS: &str = "workers";
/// This file holds the id that tells this folder's containers from others on the same engine.
const INSTANCE_ID: &str = "instance.id";
const ADMIN_KEY: &str = "admin.key";
pub const DATABASE: &str = "ghostswarm.db";
pub const CHAT_HISTORY: &str = "chat_history";
pub const WORKSPACES: &str = "workspaces";
/// This file holds the time when `keep_runs` was first set or last shortened, and its value in
/// seconds.
const PRUNED_SINCE: &str = "retention.since";
/// A restore unpacks into this folder. While it exists, the data folder is incomplete.
pub const RESTORE_STAGING: &str = "restore.partial";
/// Temporary files have this prefix until they are renamed into place.
pub const TEMP_PREFIX: &str = ".tmp";

#[derive(Clone, Debug)]
pub struct DataDir(pub PathBuf);

/// How a command on this machine reaches the server. The key lasts as long as that server.
#[derive(Serialize, Deserialize)]
pub struct ServerInfo {
    pub url: String,
    pub key: String,
}

/// The exclusive right to start on the data folder. Other processes wait until it is dropped.
pub struct StartLock {
    data_dir: DataDir,
    _lock: File,
}

/// Marks a process as running on the data folder, until it is dropped.
pub struct Registration {
    pub processes: Processes,
    /// The label of this process's containers.
    pub instance: String,
    /// The labels of commands that were killed, and may have left containers.
    pub killed: Vec<String>,
    remove_on_drop: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn database(&self) -> PathBuf {
        self.0.join(DATABASE)
    }

    pub fn workspaces(&self) -> PathBuf {
        self.0.join(WORKSPACES)
    }

    pub fn workers(&self) -> PathBuf {
        self.0.join(WORKERS)
    }

    pub fn admin_key_file(&self) -> PathBuf {
        self.0.join(ADMIN_KEY)
    }

    /// Whether an entry of the folder holds no user data, because it only coordinates processes or
    /// belongs to the file system. Backups leave such entries out.
    pub fn is_bookkeeping(name: &str) -> bool {
        [
            START_LOCK,
            SERVER_LOCK,
            SERVER_INFO,
            COMMANDS,
            WORKERS,
            INSTANCE_ID,
            PRUNED_SINCE,
            "lost+found",
        ]
        .contains(&name)
    }

    /// Whether ghostswarm has ever used the folder.
    pub fn was_ever_used(&self) -> bool {
        self.0.join(START_LOCK).exists()
    }

    /// Records `keep`, and returns the time from which the ages of runs count. That time is reset
    /// to now on the first call, and whenever `keep` is shorter than the recorded value. `None`
    /// keeps runs for ever.
    pub fn pruned_since(&self, keep: Option<Duration>) -> Result<DateTime<Utc>> {
        let seconds = keep.map_or(u64::MAX, |keep| keep.as_secs());
        let old = fs::read_to_string(self.0.join(PRUNED_SINCE)).unwrap_or_default();
        let mut words = old.split_whitespace();
        let since = words.next().and_then(|time| time.parse().ok());
        let is_shorter = words.next().and_then(|was| was.parse().ok()) > Some(seconds);
        let since: DateTime<Utc> = since.filter(|_| !is_shorter).unwrap_or_else(Utc::now);
        let new = format!("{} {seconds}\n", since.to_rfc3339());
        if new != old {
            self.write_private(PRUNED_SINCE, &new)?;
        }
        Ok(since)
    }

    /// Makes the folder if it is missing, and waits for the start lock.
    pub fn lock_for_start(&self) -> Result<StartLock> {
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        let lock = folder
            .recursive(true)
            .create(self.0.join(COMMANDS))
            .and_then(|()| File::create(self.0.join(START_LOCK)));
        let lock = lock.with_context(|| {
            format!(
                "cannot use {} as the data folder; choose another with --data-dir",
                self.0.display()
            )
        })?;
        let is_locked = (0..100).any(|_| {
            lock.try_lock().inspect_err(|_| thread::sleep(Duration::from_millis(10))).is_ok()
        });
        if !is_locked {
            tracing::warn!("waiting for another ghostswarm command that uses {}", self.0.display());
            lock.lock()?;
        }
        Ok(StartLock { data_dir: self.clone(), _lock: lock })
    }

    /// Returns the admin key that the first start generated, if there is one.
    pub fn stored_key(&self) -> Result<Option<Secret>> {
        let path = self.admin_key_file();
        match fs::read_to_string(&path) {
            Ok(text) => {
                Secret::new(&text).map(Some).map_err(|why| anyhow!("{}: {why}", path.display()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn make_key(&self) -> Result<Secret> {
        let key = Secret::random().map_err(|error| anyhow!("cannot make a key: {error}"))?;
        self.write_private(ADMIN_KEY, &format!("{}\n", key.expose()))?;
        Ok(key)
    }

    /// Writes a file atomically, and makes it readable only by this user.
    fn write_private(&self, name: &str, text: &str) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::with_prefix_in(TEMP_PREFIX, &self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.0.join(name)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {name} in {}", self.0.display()))
    }
}

impl StartLock {
    pub fn running_server(&self) -> Result<Option<ServerInfo>> {
        if try_lock(&self.data_dir.0.join(SERVER_LOCK))?.is_some() {
            return Ok(None);
        }
        let server_info = fs::read(self.data_dir.0.join(SERVER_INFO))
            .ok()
            .and_then(|server_info| serde_json::from_slice(&server_info).ok());
        server_info.map(Some).context(
            "the server that holds the data folder does not say where it listens; give --url",
        )
    }

    /// Whether a server or a command is running on the folder.
    pub fn is_in_use(&self) -> Result<bool> {
        let mut is_held = try_lock(&self.data_dir.0.join(SERVER_LOCK))?.is_none();
        for command in command_entries(&self.data_dir.0.join(COMMANDS))? {
            is_held |= try_lock(&command.path())?.is_none();
        }
        Ok(is_held)
    }

    /// Makes the ages of runs count from the next start. A restore calls this, so that the restored
    /// runs are not deleted at once.
    pub fn reset_retention(&self) {
        let _ = fs::remove_file(self.data_dir.0.join(PRUNED_SINCE));
    }

    pub fn register_server(&self) -> Result<Registration> {
        let Some(lock) = try_lock(&self.data_dir.0.join(SERVER_LOCK))? else {
            let url = self
                .running_server()
                .ok()
                .flatten()
                .map(|server_info| format!(" at {}", server_info.url))
                .unwrap_or_default();
            bail!(
                "another server{url} is using the data folder {}; stop it, or give another --data-dir",
                self.data_dir.0.display()
            );
        };
        self.register(None, self.data_dir.0.join(SERVER_INFO), lock)
    }

    pub fn register_command(&self) -> Result<Registration> {
        let name = format!("{:016x}", fastrand::u64(..));
        let path = self.data_dir.0.join(COMMANDS).join(&name);
        let lock = try_lock(&path)?.context("another command has this one's name")?;
        self.register(Some(name), path, lock)
    }

    pub fn publish_server_info(&self, server_info: &ServerInfo) -> Result<()> {
        self.data_dir.write_private(SERVER_INFO, &ghostswarm_protocol::to_json(server_info))
    }

    fn register(
        &self,
        command_name: Option<String>,
        remove_on_drop: PathBuf,
        lock: File,
    ) -> Result<Registration> {
        if self.data_dir.0.join(RESTORE_STAGING).exists() {
            bail!(
                "a restore to {} was cut short; empty the folder, and restore again",
                self.data_dir.0.display()
            );
        }
        let (id, mut alive, mut killed) = (self.folder_id()?, Vec::new(), Vec::new());
        for entry in command_entries(&self.data_dir.0.join(COMMANDS))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if try_lock(&entry.path())?.is_some() {
                killed.push(format!("{id}-{name}"));
                let _ = fs::remove_file(entry.path());
            } else {
                alive.push(name);
            }
        }
        let instance =
            command_name.as_ref().map_or_else(|| id.clone(), |name| format!("{id}-{name}"));
        Ok(Registration {
            processes: Processes { command_name, alive, batch_to_resume: None },
            instance,
            killed,
            remove_on_drop,
            _lock: lock,
        })
    }

    /// Returns the id for this folder's container labels. The hash covers the path too, so that a
    /// copy of the folder does not take over the original's containers.
    fn folder_id(&self) -> Result<String> {
        let file = self.data_dir.0.join(INSTANCE_ID);
        if !file.exists() {
            self.data_dir.write_private(INSTANCE_ID, &format!("{:032x}\n", fastrand::u128(..)))?;
        }
        let path = self.data_dir.0.canonicalize()?;
        Ok(hex::encode(
            &Sha256::new()
                .chain_update(fs::read(file)?)
                .chain_update(path.as_os_str().as_encoded_bytes())
                .finalize()[..8],
        ))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.remove_on_drop);
    }
}

/// Lists the entries whose names have the form of a command's id. Other entries were put there by a
/// person, and must be left alone.
pub fn command_entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| {
        hex::decode_to_slice(entry.file_name().as_encoded_bytes(), &mut [0; size_of::<u64>()])
            .is_ok()
    });
    Ok(entries)
}

/// Turns the error for a missing path into `None`. Other processes may delete a file or a folder at
/// any time, or replace a folder with a file.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Locks a file. Returns `None` if another process holds the lock.
fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
