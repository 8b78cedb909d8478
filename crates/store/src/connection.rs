//! Settings and checks that reading and writing connections share.

use std::{fs, path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use crate::{StoreError, schema, vfs};

/// Commands with a runtime of their own share the file, so a write may have to wait for theirs.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// Every write waits meanwhile.
const WAIT_FOR_READERS: Duration = Duration::from_millis(50);
const CACHED_STATEMENTS: usize = 128;
/// A larger file would take too long to check at each start.
const CHECKED_AT_OPEN: u64 = 16 << 20;

pub(super) fn open_for_reading(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags_and_vfs(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        vfs::name(),
    )?;
    tune(&db)?;
    Ok(db)
}

pub(super) fn tune(db: &Connection) -> rusqlite::Result<()> {
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    db.busy_timeout(BUSY_TIMEOUT)
}

/// Closing the last connection otherwise copies the log into the file.
pub(super) fn leave_as_it_is(db: &Connection, leave: bool) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, leave)
        .map(drop)
}

pub(super) fn is_small(path: &Path) -> bool {
    !fs::metadata(path).is_ok_and(|file| file.len() > CHECKED_AT_OPEN)
}

/// SQLite would take it for a new database, and delete its log.
pub(super) fn refuse_if_emptied(path: &Path) -> Result<(), StoreError> {
    if fs::metadata(path).is_ok_and(|file| file.len() == 0) {
        return Err(StoreError::Damaged("the file is empty".into()));
    }
    Ok(())
}

/// Empties the write-ahead log, which holds old versions of pages. False if a long reader, such as
/// a backup, is in the way.
pub(super) fn empty_log(db: &Connection) -> Result<bool, StoreError> {
    db.busy_timeout(WAIT_FOR_READERS)?;
    let busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        row.get::<_, bool>(0)
    });
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!busy?)
}

/// Checks a database without changing it, and gives its format's number.
pub fn inspect(path: &Path) -> Result<usize, StoreError> {
    refuse_if_emptied(path)?;
    let db = open_for_reading(path)?;
    let format = schema::format(&db)?;
    check_whole(&db).map(|()| format)
}

/// Unlike the quick check, this compares each index with its table.
pub(super) fn check_whole(db: &Connection) -> Result<(), StoreError> {
    check(db, "integrity_check")
}

pub(super) fn check(db: &Connection, how: &str) -> Result<(), StoreError> {
    let verdict: String = db.query_row(&format!("PRAGMA {how}(1)"), [], |row| row.get(0))?;
    // Its first line may be a heading.
    let fault = verdict.lines().last().unwrap_or_default();
    if verdict == "ok" {
        Ok(())
    } else {
        Err(StoreError::Damaged(fault.into()))
    }
}
