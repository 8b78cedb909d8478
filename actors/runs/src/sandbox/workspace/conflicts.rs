//! Keeps an agent from replacing, without knowing it, what another call wrote to a file.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read},
};

use chrono::{DateTime, Utc};

use super::{
    disk::Disk,
    tree::{EntryKind, Version},
};

/// The versions of a workspace's files that the user of one handle knows about.
pub(super) struct Seen {
    /// Whatever was written before this time counts as known.
    pub since: DateTime<Utc>,
    /// The version of each file that was last read, written or reported as a conflict.
    pub versions: HashMap<String, Version>,
}

impl Seen {
    /// Returns whether `stored` is a version of a file that was not known. Afterwards it is known,
    /// because the caller either keeps that version's content or reports the conflict.
    pub fn discover(&mut self, path: &str, stored: Version) -> bool {
        stored.kind != EntryKind::Folder
            && DateTime::from_timestamp_nanos(stored.modified_ns) > self.since
            && self.versions.insert(path.into(), stored) != Some(stored)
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
