//! A data folder as one file: a tar archive of a manifest, the folder under `data/`, and a seal.
//!
//! All of it blocks.

mod pack;
mod scratch;
mod unpack;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::{
    pack::pack,
    scratch::{Scratch, sweep},
    unpack::unpack,
};

/// The first entry.
const MANIFEST: &str = "ghostswarm-backup.json";
/// The last: a hash of all between, since tar notices neither a changed byte nor every cut.
const SEAL: &str = "ghostswarm-backup.sha256";
const DATA: &str = "data";
/// Raise it when an older version could not restore the archive.
const LAYOUT: u32 = 1;
/// The PAX record of a file's exact time, by which a workspace tells its versions apart.
const MODIFIED: &str = "mtime";

#[derive(Serialize, Deserialize)]
struct Manifest {
    layout: u32,
    version: String,
    taken_at: DateTime<Utc>,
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
struct Seal(Sha256);

impl Seal {
    /// `target` is that of a hard link, and otherwise empty.
    fn note(&mut self, path: &str, target: &str, modified: &str) {
        [path, target, modified].iter().for_each(|field| self.0.update(format!("{field}\0")));
    }

    /// Notes what is read through it.
    fn over<R: Read>(&mut self, content: R) -> Noted<'_, R> {
        Noted(self, content)
    }

    fn text(&self) -> String {
        hex::encode(self.0.clone().finalize())
    }
}

struct Noted<'a, R>(&'a mut Seal, R);

impl<R: Read> Read for Noted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(Seal(hash), content) = self;
        content.read(buffer).inspect(|read| hash.update(&buffer[..*read]))
    }
}
