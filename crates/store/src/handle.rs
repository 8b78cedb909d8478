//! The [`Store`] handle, through which every read and write goes.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use ghostswarm_protocol::RunId;
use rusqlite::InterruptHandle;
use serde::Serialize;
use tokio::sync::{Semaphore, oneshot};
use utoipa::ToSchema;

use crate::{
    Result, StoreError, Tx, connection, copies,
    disk_headroom::DiskHeadroom,
    extras_cache::ExtrasCache,
    open,
    writer::{WhenFull, Writer},
};

const READERS: usize = 3;
/// How long a write that nobody waits for may be delayed, so that it can share a commit with
/// others.
const LINGER: Duration = Duration::from_millis(25);
/// The delay for a child run's write. Its siblings are about to write too, and a commit is
/// expensive.
const SIBLINGS_LINGER: Duration = Duration::from_millis(1);

#[derive(Debug, Serialize, ToSchema)]
pub struct StorageStatus {
    /// The size of the database and its write-ahead log.
    pub bytes: u64,
    /// Why nothing can be stored now: a full disk, or a damaged database.
    pub error: Option<String>,
}

/// A cloneable handle to the database.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub path: PathBuf,
    pub writer: Writer,
    idle_readers: Mutex<Vec<Tx>>,
    reading: Arc<Semaphore>,
    pub unstored_extras: Mutex<ExtrasCache>,
    pub damage_check: Mutex<Option<InterruptHandle>>,
}

impl Shared {
    /// Stops all writes if a read has found damage, since they could spread it.
    pub fn stop_writes_if_damaged(&self, error: StoreError) -> StoreError {
        if matches!(error, StoreError::Damaged(_)) {
            self.writer.report_outage(&error);
        }
        error
    }
}

impl Store {
    /// Opens the database, making or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(Shared {
            path: path.to_owned(),
            writer: Writer::start(open::open_for_writing(path)?)?,
            idle_readers: Mutex::default(),
            reading: Arc::new(Semaphore::new(READERS)),
            unstored_extras: Mutex::default(),
            damage_check: Mutex::default(),
        })))
    }

    /// Opens the database for a server, which must start even on a full disk so that data can be
    /// deleted. In that case it frees the headroom, until [`Self::keep_headroom`] is called.
    pub fn open_for_server(path: &Path) -> Result<Self, StoreError> {
        let is_full = DiskHeadroom::beside(path).release_if_disk_is_full();
        let store = Self::open(path)?;
        if is_full {
            let _ = store.0.writer.empty_log();
        }
        Ok(store)
    }

    /// From now on, reserves enough disk space for deletions, and treats the disk as full if the
    /// headroom does not fit.
    pub async fn keep_headroom(&self) {
        self.0.writer.set_headroom(DiskHeadroom::beside(&self.0.path));
        // An empty write detects a full disk before a run does.
        let _ = self.write(|_| Ok(())).await;
    }

    /// Fails while the disk is full, and permanently once the database is found damaged.
    pub fn writable(&self) -> Result<(), StoreError> {
        self.0.writer.outage().map_or(Ok(()), Err)
    }

    pub async fn until_unwritable(&self) -> StoreError {
        self.0.writer.until_outage().await
    }

    pub fn status(&self) -> StorageStatus {
        let files = ["", "-wal"].map(|suffix| fs::metadata(copies::beside(&self.0.path, suffix)));
        StorageStatus {
            bytes: files.iter().flatten().map(fs::Metadata::len).sum(),
            error: self.writable().err().map(|error| error.to_string()),
        }
    }

    /// Queues a write that nobody waits for. It joins the next commit, which on a full disk is
    /// when there is room again.
    ///
    /// Writes commit in the order in which they are queued. One may run several times, all but the
    /// last in a transaction that is rolled back.
    pub fn queue(&self, write: impl Fn(&Tx) -> Result<()> + Send + 'static) {
        self.queue_then(write, |_| ());
    }

    /// Queues a write like [`Self::queue`], and then calls `done` on the writer's thread.
    pub fn queue_then(
        &self,
        write: impl Fn(&Tx) -> Result<()> + Send + 'static,
        done: impl FnOnce(Result<(), StoreError>) + Send + 'static,
    ) {
        self.0.writer.push(write, done, LINGER, WhenFull::Wait);
    }

    /// Commits a write of `run`, then calls `done` on the writer's thread. On a full disk the write
    /// waits for space, and so does the run.
    pub fn commit<T: Send + 'static>(
        &self,
        run: &RunId,
        write: impl Fn(&Tx) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, StoreError>) + Send + 'static,
    ) {
        self.0.writer.push(
            write,
            done,
            if run.is_root() { Duration::ZERO } else { SIBLINGS_LINGER },
            WhenFull::Wait,
        );
    }

    /// Commits a write at once, then calls `done` on the writer's thread. On a full disk it fails.
    pub fn commit_now<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, StoreError>) + Send + 'static,
    ) {
        self.0.writer.push(write, done, Duration::ZERO, WhenFull::Fail);
    }

    /// Returns once the write is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write_now(write, WhenFull::Fail).await
    }

    /// Commits a write that deletes data. Unlike [`Self::write`], this works on a full disk.
    pub async fn delete<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.write_now(write, WhenFull::UseReserve).await
    }

    async fn write_now<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> Result<T> + Send + 'static,
        when_full: WhenFull,
    ) -> Result<T, StoreError> {
        let (done, result) = oneshot::channel();
        self.0.writer.push(write, |result| drop(done.send(result)), Duration::ZERO, when_full);
        result.await.map_err(|_| StoreError::Failed("the writer has stopped".into()))?
    }

    /// Returns once every write queued so far is committed, has failed, or waits for room.
    pub async fn flush(&self) {
        if !self.0.writer.is_idle() {
            // A failure belongs to the writes before this one, and is reported with them.
            let _ = self.write(|_| Ok(())).await;
        }
    }

    /// Reads one snapshot, which holds every write queued before this call.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.flush().await;
        self.read_committed(read).await
    }

    /// Reads what is committed now, without waiting for a commit.
    pub async fn read_committed<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = self.0.reading.clone().acquire_owned().await;
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let idle = ghostswarm_protocol::lock(&shared.idle_readers).pop();
            let db = idle.map_or_else(|| connection::open_for_reading(&shared.path).map(Tx), Ok)?;
            let result = db.0.unchecked_transaction().and_then(|_snapshot| read(&db));
            ghostswarm_protocol::lock(&shared.idle_readers).push(db);
            result.map_err(|error| shared.stop_writes_if_damaged(error.into()))
        })
        .await
        .map_err(|error| StoreError::Failed(error.to_string()))?
    }
}
