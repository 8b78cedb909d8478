//! The parts of a backup archive that both writing and reading need to know.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The name of the archive's first entry.
pub const MANIFEST: &str = "ghostswarm-backup.json";
/// The name of the last entry, which holds a hash of all entries after the manifest. Tar itself
/// does not notice a changed byte, nor every truncation.
pub const CHECKSUM: &str = "ghostswarm-backup.sha256";
pub const DATA: &str = "data";
/// The version of the archive's layout. Raise it when an older ghostswarm could not restore the
/// archive.
pub const LAYOUT: u32 = 1;
/// The PAX record that holds a file's exact modification time, by which a workspace tells versions
/// of a file apart.
pub const MTIME_RECORD: &str = "mtime";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub layout: u32,
    pub version: String,
    pub taken_at: DateTime<Utc>,
}

#[derive(Serialize)]
pub struct Contents {
    pub taken_at: DateTime<Utc>,
    pub database_format: usize,
    pub files: u64,
    pub bytes: u64,
}

/// Whether the file starts as a backup does.
pub fn is_backup(path: &Path) -> bool {
    let mut start = [0; MANIFEST.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == MANIFEST.as_bytes()
}

/// Makes a folder's entries durable, where the system can.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

#[derive(Default)]
pub struct Checksum(Sha256);

impl Checksum {
    /// Adds an entry's metadata to the hash. `target` is the target of a hard link, and is
    /// otherwise empty.
    pub fn add_entry(&mut self, path: &str, target: &str, modified: &str) {
        [path, target, modified].iter().for_each(|field| self.0.update(format!("{field}\0")));
    }

    /// Wraps `content` in a reader that adds all that is read to the hash.
    pub fn hashing<R: Read>(&mut self, content: R) -> HashingReader<'_, R> {
        HashingReader(self, content)
    }

    pub fn text(&self) -> String {
        hex::encode(self.0.clone().finalize())
    }
}

pub struct HashingReader<'a, R>(&'a mut Checksum, R);

impl<R: Read> Read for HashingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(Checksum(hash), content) = self;
        content.read(buffer).inspect(|read| hash.update(&buffer[..*read]))
    }
}
