//! Settings and checks that reading and writing connections share.

use std::{fs, path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use crate::{StoreError, schema, vfs};

/// Commands that start a temporary server share the file, so a write may have to wait for theirs.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long emptying the log waits for readers. It is short, because all writes wait meanwhile.
const WAIT_FOR_READERS: Duration = Duration::from_millis(50);
const CACHED_STATEMENTS: usize = 128;
/// The largest file that is checked when it is opened. A larger one would slow every start.
const MAX_BYTES_CHECKED_AT_OPEN: u64 = 16 << 20;

pub(super) fn open_for_reading(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags_and_vfs(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        vfs::name(),
    )?;
    configure(&db)?;
    Ok(db)
}

pub(super) fn configure(db: &Connection) -> rusqlite::Result<()> {
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    db.busy_timeout(BUSY_TIMEOUT)
}

/// Stops SQLite from copying the log into the file when the last connection closes, so that a file
/// which may be damaged or refused stays unchanged.
pub(super) fn skip_checkpoint_on_close(db: &Connection, skip: bool) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, skip).map(drop)
}

pub(super) fn is_small(path: &Path) -> bool {
    !fs::metadata(path).is_ok_and(|file| file.len() > MAX_BYTES_CHECKED_AT_OPEN)
}

/// Fails on a file of zero bytes, which SQLite would take for a new database, deleting its log.
pub(super) fn refuse_if_emptied(path: &Path) -> Result<(), StoreError> {
    if fs::metadata(path).is_ok_and(|file| file.len() == 0) {
        return Err(StoreError::Damaged("the file is empty".into()));
    }
    Ok(())
}

/// Empties the write-ahead log, which holds old versions of pages. Returns false if a long read,
/// such as a backup, prevents that.
pub(super) fn empty_log(db: &Connection) -> Result<bool, StoreError> {
    db.busy_timeout(WAIT_FOR_READERS)?;
    let busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!busy?)
}

/// Checks a database without changing it, and returns its format.
pub fn inspect(path: &Path) -> Result<usize, StoreError> {
    refuse_if_emptied(path)?;
    let db = open_for_reading(path)?;
    let format = schema::format(&db)?;
    check_integrity(&db).map(|()| format)
}

/// Runs the full integrity check, which unlike the quick check compares each index with its table.
pub(super) fn check_integrity(db: &Connection) -> Result<(), StoreError> {
    check(db, "integrity_check")
}

pub(super) fn check(db: &Connection, pragma: &str) -> Result<(), StoreError> {
    let verdict: String = db.query_row(&format!("PRAGMA {pragma}(1)"), [], |row| row.get(0))?;
    // The first line of the result may be a heading.
    let problem = verdict.lines().last().unwrap_or_default();
    if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(problem.into())) }
}
