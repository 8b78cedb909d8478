//! A file of zeros beside the database, which holds the disk space that deleting needs.
//!
//! SQLite writes even a deletion to its log first, so it cannot delete on a full disk. The reserve
//! is freed for a deletion or a start. Any other write is refused unless the reserve has its full
//! size.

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

pub(super) struct Reserve {
    database: PathBuf,
    file: PathBuf,
    /// The database's number of pages when the reserve last had its full size.
    covers_pages: u64,
    /// The size of the file when it was last measured.
    held: u64,
}

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        let file = beside(database, "-reserve");
        Self { database: database.to_owned(), held: size(&file), file, covers_pages: 0 }
    }

    /// Commits `transaction` if the disk has room for it and for the reserve that it then needs.
    pub fn commit(&mut self, transaction: Transaction<'_>) -> Result<(), StoreError> {
        let held = self.held;
        let committed = self.fill(&transaction).and_then(|()| Ok(transaction.commit()?));
        if committed.is_err() && self.held > held {
            // Give back the space that the reserve took for the refused write.
            self.covers_pages = 0;
            let _ = self.truncate(held);
        }
        committed
    }

    /// Makes the file large enough for the database as `db` sees it. If the disk has too little room,
    /// the file keeps what it got.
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
        (self.covers_pages, self.held) = (0, 0);
        let _ = fs::remove_file(&self.file);
    }

    /// Releases the reserve if the disk has too little space to start. Returns whether it did.
    pub fn release_if_disk_is_full(&mut self) -> bool {
        let held = self.held;
        let has_room = self.resize(held + STEP_BYTES).is_ok() && self.truncate(held).is_ok();
        if !has_room {
            self.release();
        }
        !has_room
    }

    fn resize(&mut self, bytes: u64) -> io::Result<()> {
        self.held = size(&self.file);
        if self.held > bytes + SPARE_BYTES {
            return self.truncate(bytes);
        }
        if self.held >= bytes {
            return Ok(());
        }
        let mut file = File::options().create(true).append(true).open(&self.file)?;
        let zeros = vec![0; STEP_BYTES as usize];
        let mut steps = (self.held..bytes).step_by(zeros.len());
        let grown =
            steps.try_for_each(|at| file.write_all(&zeros[..STEP_BYTES.min(bytes - at) as usize]));
        self.held = size(&self.file);
        grown
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.held = bytes;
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
