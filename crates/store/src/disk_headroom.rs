//! A file of zeros beside the database, which keeps disk space available for when the disk is full.
//!
//! SQLite writes even a deletion to its log first, so it cannot delete on a full disk. The store
//! therefore removes this file to make room when a deletion, or opening the database at start-up,
//! would otherwise fail. Any other write is refused unless the file has its full size, so that
//! ordinary writes never use up that room.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, Transaction};

use crate::{StoreError, copies::beside, vfs::PAGE_BYTES};

/// The space needed to start, and to delete small rows.
const BASE_BYTES: u64 = 1 << 20;
/// Deleting a row writes zeros of the same size to the log. No row is much larger than the largest
/// request.
const LARGEST_ROW_BYTES: u64 = 16 << 20;
/// The file grows by this much at a time, so that most commits leave it alone.
const STEP_BYTES: u64 = 256 << 10;
/// The size that is needed rises and falls with the log. The file shrinks only past this excess.
const SPARE_BYTES: u64 = 32 << 20;

pub(super) struct DiskHeadroom {
    database: PathBuf,
    file: PathBuf,
    /// The database's number of pages when the headroom last had its full size.
    covers_pages: u64,
    /// The size of the file when it was last measured.
    file_bytes: u64,
}

impl DiskHeadroom {
    pub fn beside(database: &Path) -> Self {
        let file = beside(database, "-reserve");
        Self { database: database.to_owned(), file_bytes: size(&file), file, covers_pages: 0 }
    }

    /// Commits `transaction` if the disk has room for it and for the headroom that it then needs.
    pub fn commit(&mut self, transaction: Transaction<'_>) -> Result<(), StoreError> {
        let file_bytes = self.file_bytes;
        let committed = self.fill(&transaction).and_then(|()| Ok(transaction.commit()?));
        if committed.is_err() && self.file_bytes > file_bytes {
            // Give back the space that the headroom took for the refused write.
            self.covers_pages = 0;
            let _ = self.truncate(file_bytes);
        }
        committed
    }

    /// Makes the file large enough for the database as `db` sees it. If the disk has too little
    /// room, the file keeps what it got.
    pub fn fill(&mut self, db: &Connection) -> Result<(), StoreError> {
        let count = |pragma| db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u64>(0));
        let pages = count("PRAGMA page_count")?;
        if pages == self.covers_pages {
            return Ok(());
        }
        let in_use = (pages - count("PRAGMA freelist_count")?) * PAGE_BYTES as u64;
        let in_file = fs::metadata(&self.database)?.len();
        // The log can be emptied only once the database file has grown by the new pages in it.
        let only_in_log = (pages * PAGE_BYTES as u64).saturating_sub(in_file);
        let needed = BASE_BYTES + only_in_log + in_use.min(in_file).min(LARGEST_ROW_BYTES);
        self.resize(needed.next_multiple_of(STEP_BYTES)).map_err(store_error)?;
        self.covers_pages = pages;
        Ok(())
    }

    pub fn release(&mut self) {
        (self.covers_pages, self.file_bytes) = (0, 0);
        let _ = fs::remove_file(&self.file);
    }

    /// Releases the headroom if the disk has too little space to start. Returns whether it did.
    pub fn release_if_disk_is_full(&mut self) -> bool {
        let file_bytes = self.file_bytes;
        let has_room =
            self.resize(file_bytes + STEP_BYTES).is_ok() && self.truncate(file_bytes).is_ok();
        if !has_room {
            self.release();
        }
        !has_room
    }

    fn resize(&mut self, bytes: u64) -> io::Result<()> {
        self.file_bytes = size(&self.file);
        if self.file_bytes > bytes + SPARE_BYTES {
            return self.truncate(bytes);
        }
        if self.file_bytes >= bytes {
            return Ok(());
        }
        let mut file = File::options().create(true).append(true).open(&self.file)?;
        let zeros = vec![0; STEP_BYTES as usize];
        let mut steps = (self.file_bytes..bytes).step_by(zeros.len());
        let grown =
            steps.try_for_each(|at| file.write_all(&zeros[..STEP_BYTES.min(bytes - at) as usize]));
        self.file_bytes = size(&self.file);
        grown
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.file_bytes = bytes;
        File::options().write(true).open(&self.file)?.set_len(bytes)
    }
}

fn size(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |file| file.len())
}

fn store_error(error: io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            StoreError::Full(error.to_string())
        }
        _ => StoreError::Failed(format!("its reserve file cannot be written: {error}")),
    }
}
