//! Keeps an agent from replacing, without knowing it, what another call wrote to a file.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read},
    sync::{Arc, Mutex},
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::lock;

use super::{Shape, Stored, Workspace, disk::Disk};

pub(in crate::sandbox) const CONFLICT: &str = "conflict: another call wrote this file in the \
    meantime, and its version is kept. Read the file and make your change again, or use another name";

/// What the holder of a [`Workspace`] handle knows of its files.
pub(super) struct Seen {
    /// The holder is taken to know whatever was written before this time.
    since: DateTime<Utc>,
    /// The version of each file that it last read, wrote or was told of.
    versions: HashMap<String, Stored>,
}

impl Workspace {
    /// A handle whose writes are refused, once, where they would replace a version that someone
    /// else wrote after `since` and that was not read through this handle.
    pub fn watched(&self, since: DateTime<Utc>) -> Self {
        let seen = Seen { since, versions: HashMap::new() };
        Self { seen: Some(Arc::new(Mutex::new(seen))), ..self.clone() }
    }

    pub fn is_watched(&self) -> bool {
        self.seen.is_some()
    }

    /// A handle whose reads do not count as this one's.
    pub fn unwatched(&self) -> Self {
        Self { seen: None, ..self.clone() }
    }

    /// Takes all that has been written so far as known.
    pub fn catch_up(&self) {
        self.seen.iter().for_each(|seen| lock(seen).since = Utc::now());
    }

    /// Takes over what was read and written through another handle.
    pub fn adopt_seen(&self, other: &Self) {
        let versions = other.seen.as_ref().map(|seen| lock(seen).versions.clone());
        versions.into_iter().flatten().for_each(|(path, version)| self.note_seen(&path, version));
    }

    pub(super) fn note_seen(&self, path: &str, version: Stored) {
        if let Some(seen) = &self.seen {
            lock(seen).versions.insert(path.into(), version);
        }
    }

    pub(super) fn has_seen(&self, path: &str) -> bool {
        self.seen.as_ref().is_some_and(|seen| lock(seen).versions.contains_key(path))
    }

    /// Whether `stored` is a version that the holder does not know. After this it does, since the
    /// caller either keeps that version's content or reports the conflict.
    pub(super) fn discover(&self, path: &str, stored: Option<&Stored>) -> bool {
        let file = stored.filter(|stored| stored.shape != Shape::Folder);
        let (Some(seen), Some(stored)) = (&self.seen, file) else { return false };
        let mut seen = lock(seen);
        DateTime::from_timestamp_nanos(stored.modified_ns) > seen.since
            && seen.versions.insert(path.into(), *stored) != Some(*stored)
    }
}

/// Whether `new` begins with all of the stored file, so that nothing is lost by replacing it.
pub(super) fn extends(disk: &Disk, path: &str, new: impl Read) -> io::Result<bool> {
    let mut new = BufReader::new(new).bytes();
    for byte in BufReader::new(disk.open_file(path)?.0).bytes() {
        if new.next().transpose()? != Some(byte?) {
            return Ok(false);
        }
    }
    Ok(true)
}
