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
use ghostswarm_runs::run::Holders;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Held by a process while it starts, so that it sees the others in a settled state.
const START_LOCK: &str = "start.lock";
const SERVER_LOCK: &str = "server.lock";
const SERVER_CARD: &str = "server.json";
/// One locked file for each command that runs a runtime of its own.
const COMMANDS: &str = "commands";
/// A folder for each `worker` that runs, under its name as a command.
const WORKERS: &str = "workers";
/// Tells this folder's containers from those of others on the same engine.
const INSTANCE_ID: &str = "instance.id";
const ADMIN_KEY: &str = "admin.key";
pub const DATABASE: &str = "ghostswarm.db";
pub const WORKSPACES: &str = "workspaces";
/// When `keep_runs` was first set or last shortened, and then its seconds.
const PRUNED_SINCE: &str = "retention.since";
/// Where a restore unpacks. While it is there, the folder is not whole.
pub const RESTORING: &str = "restore.partial";
/// Starts the names of files on their way to their place.
pub const DRAFT: &str = ".tmp";

#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

/// How a command on this machine reaches the server. The key lasts as long as that server.
#[derive(Serialize, Deserialize)]
pub struct ServerCard {
    pub url: String,
    pub key: String,
}

/// The right to start. Others wait until it is dropped.
pub struct Starting {
    home: Home,
    _lock: File,
}

/// A process's place in the folder, until it is dropped.
pub struct Presence {
    pub holders: Holders,
    /// The label of this process's containers.
    pub instance: String,
    /// The labels of commands that were killed, and may have left containers.
    pub killed: Vec<String>,
    leaves_behind: PathBuf,
    _lock: File,
}

impl Home {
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

    /// Whether an entry of the folder holds no data, but only keeps its processes apart or belongs
    /// to the disk.
    pub fn is_fixture(name: &str) -> bool {
        [
            START_LOCK,
            SERVER_LOCK,
            SERVER_CARD,
            COMMANDS,
            WORKERS,
            INSTANCE_ID,
            PRUNED_SINCE,
            "lost+found",
        ]
        .contains(&name)
    }

    /// Whether ghostswarm has ever used the folder.
    pub fn was_entered(&self) -> bool {
        self.0.join(START_LOCK).exists()
    }

    /// Now, if runs were kept for longer than `keep` the last time that it was asked, or it never
    /// was. `None` keeps them for ever.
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

    /// Makes the folder if need be, and waits for the right to start.
    pub fn enter(&self) -> Result<Starting> {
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
        let got_it_soon = (0..100).any(|_| {
            lock.try_lock().inspect_err(|_| thread::sleep(Duration::from_millis(10))).is_ok()
        });
        if !got_it_soon {
            tracing::warn!("waiting for another ghostswarm command that uses {}", self.0.display());
            lock.lock()?;
        }
        Ok(Starting { home: self.clone(), _lock: lock })
    }

    /// The key that a first start made.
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

    /// Whole or not at all, and readable only by this user.
    fn write_private(&self, name: &str, text: &str) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::with_prefix_in(DRAFT, &self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.0.join(name)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {name} in {}", self.0.display()))
    }
}

impl Starting {
    pub fn running_server(&self) -> Result<Option<ServerCard>> {
        if try_lock(&self.home.0.join(SERVER_LOCK))?.is_some() {
            return Ok(None);
        }
        let card = fs::read(self.home.0.join(SERVER_CARD))
            .ok()
            .and_then(|card| serde_json::from_slice(&card).ok());
        card.map(Some).context(
            "the server that holds the data folder does not say where it listens; give --url",
        )
    }

    /// Whether a server or a command is running on the folder.
    pub fn is_in_use(&self) -> Result<bool> {
        let mut is_held = try_lock(&self.home.0.join(SERVER_LOCK))?.is_none();
        for command in of_commands(&self.home.0.join(COMMANDS))? {
            is_held |= try_lock(&command.path())?.is_none();
        }
        Ok(is_held)
    }

    /// For data that is new to the folder, whose runs' ages are to count from its first start.
    pub fn reset_retention(&self) {
        let _ = fs::remove_file(self.home.0.join(PRUNED_SINCE));
    }

    pub fn as_server(&self) -> Result<Presence> {
        let Some(lock) = try_lock(&self.home.0.join(SERVER_LOCK))? else {
            let url = self
                .running_server()
                .ok()
                .flatten()
                .map(|card| format!(" at {}", card.url))
                .unwrap_or_default();
            bail!(
                "another server{url} is using the data folder {}; stop it, or give another --data-dir",
                self.home.0.display()
            );
        };
        self.presence(None, self.home.0.join(SERVER_CARD), lock)
    }

    pub fn as_command(&self) -> Result<Presence> {
        let name = format!("{:016x}", fastrand::u64(..));
        let path = self.home.0.join(COMMANDS).join(&name);
        let lock = try_lock(&path)?.context("another command has this one's name")?;
        self.presence(Some(name), path, lock)
    }

    pub fn announce(&self, card: &ServerCard) -> Result<()> {
        self.home.write_private(SERVER_CARD, &ghostswarm_protocol::to_json(card))
    }

    fn presence(
        &self,
        own: Option<String>,
        leaves_behind: PathBuf,
        lock: File,
    ) -> Result<Presence> {
        if self.home.0.join(RESTORING).exists() {
            bail!(
                "a restore to {} was cut short; empty the folder, and restore again",
                self.home.0.display()
            );
        }
        let (id, mut alive, mut killed) = (self.folder_id()?, Vec::new(), Vec::new());
        for entry in of_commands(&self.home.0.join(COMMANDS))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if try_lock(&entry.path())?.is_some() {
                killed.push(format!("{id}-{name}"));
                let _ = fs::remove_file(entry.path());
            } else {
                alive.push(name);
            }
        }
        let instance = own.as_ref().map_or_else(|| id.clone(), |name| format!("{id}-{name}"));
        Ok(Presence {
            holders: Holders { own, alive, adopts: None },
            instance,
            killed,
            leaves_behind,
            _lock: lock,
        })
    }

    /// It covers the path too, so that a copy of the folder does not claim the original's containers.
    fn folder_id(&self) -> Result<String> {
        let file = self.home.0.join(INSTANCE_ID);
        if !file.exists() {
            self.home.write_private(INSTANCE_ID, &format!("{:032x}\n", fastrand::u128(..)))?;
        }
        let path = self.home.0.canonicalize()?;
        Ok(hex::encode(
            &Sha256::new()
                .chain_update(fs::read(file)?)
                .chain_update(path.as_os_str().as_encoded_bytes())
                .finalize()[..8],
        ))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.leaves_behind);
    }
}

/// The entries that have a name like a command's. Others are somebody's own files.
pub fn of_commands(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| {
        hex::decode_to_slice(entry.file_name().as_encoded_bytes(), &mut [0; size_of::<u64>()])
            .is_ok()
    });
    Ok(entries)
}

/// `None` if another process holds the lock.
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
