//! Opening the database file, and bringing it to the current format.

use std::{fs, path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, config::DbConfig};
use rusqlite_migration::{M, Migrations};

use crate::{StoreError, copies, vfs};

/// Append only: a released migration never changes.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("migrations/001_runs.sql")),
    M::up(include_str!("migrations/002_tools.sql")),
    M::up(include_str!("migrations/003_memory.sql")),
    M::up(include_str!("migrations/004_autonomy.sql")),
    M::up(include_str!("migrations/005_batches.sql")),
    M::up(include_str!("migrations/006_sleep.sql")),
    M::up(include_str!("migrations/007_dreams.sql")),
    M::up(include_str!("migrations/008_skill_tools.sql")),
    M::up(include_str!("migrations/009_slack.sql")),
    M::up(include_str!("migrations/010_deleting_and_holds.sql")),
];

pub(super) const FORMAT: usize = MIGRATIONS.len();
/// Files of earlier formats were written without our VFS.
const FIRST_WITHOUT_STALE_ROWS: usize = 10;
/// Commands with a runtime of their own share the file, so a write may have to wait for theirs.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// Every write waits meanwhile.
const WAIT_FOR_READERS: Duration = Duration::from_millis(50);
const CACHED_STATEMENTS: usize = 128;
/// A larger file would take too long to check at each start.
const CHECKED_AT_OPEN: u64 = 16 << 20;

pub(super) fn open_for_writing(path: &Path) -> Result<Connection, StoreError> {
    refuse_if_emptied(path)?;
    open_and_migrate(path).inspect_err(|_| {
        // A first start on a full disk must not leave a file that the next would refuse.
        if refuse_if_emptied(path).is_err() {
            let _ = fs::remove_file(path);
        }
    })
}

fn open_and_migrate(path: &Path) -> Result<Connection, StoreError> {
    let mut db = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs::name())?;
    tune(&db)?;
    leave_as_it_is(&db, true)?;
    let found = format(&db)?;
    let is_older = (1..FORMAT).contains(&found);
    if is_older || is_small(path) {
        check(&db, "quick_check")?;
    }
    if is_older {
        copies::before_migration(&db, path, found)?;
    }
    leave_as_it_is(&db, false)?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000;")?;
    // The VFS relies on this limit, which SQLite raises to the size of a file that is past it.
    let limit: u32 =
        db.pragma_update_and_check(None, "max_page_count", vfs::MAX_PAGES, |row| row.get(0))?;
    if limit > vfs::MAX_PAGES {
        return Err(StoreError::Failed("it is larger than its limit of 128 GiB".into()));
    }
    if (1..FIRST_WITHOUT_STALE_ROWS).contains(&found) {
        rewrite(&db)?;
    }
    Migrations::from_slice(MIGRATIONS).to_latest(&mut db).map_err(|error| match error {
        rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
        other => StoreError::Failed(other.to_string()),
    })?;
    if is_older {
        empty_log(&db)?;
    }
    Ok(db)
}

/// Closing the last connection otherwise copies the log into the file.
pub(super) fn leave_as_it_is(db: &Connection, leave: bool) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, leave).map(drop)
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

/// An empty database of the current format, for tests.
pub fn in_memory() -> crate::Tx {
    crate::Tx(
        open_for_writing(Path::new(":memory:")).expect("the migrations run on an empty database"),
    )
}

/// The number of rows in a table, for tests.
pub fn count_rows(db: &crate::Tx, table: &'static str) -> rusqlite::Result<u64> {
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
}

/// Drops the stale copies of rows that a file holds if it was written without our VFS.
fn rewrite(db: &Connection) -> Result<(), StoreError> {
    // The new copy may be larger than memory.
    let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM;");
    Ok(db.execute_batch("PRAGMA temp_store = MEMORY;").and(rewritten)?)
}

/// Empties the write-ahead log, which holds old versions of pages. False if a long reader, such as
/// a backup, is in the way.
pub(super) fn empty_log(db: &Connection) -> Result<bool, StoreError> {
    db.busy_timeout(WAIT_FOR_READERS)?;
    let busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!busy?)
}

pub(super) fn open_for_reading(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags_and_vfs(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        vfs::name(),
    )?;
    tune(&db)?;
    Ok(db)
}

/// Checks a database without changing it, and gives its format's number.
pub fn inspect(path: &Path) -> Result<usize, StoreError> {
    refuse_if_emptied(path)?;
    let db = open_for_reading(path)?;
    let format = format(&db)?;
    check_whole(&db).map(|()| format)
}

/// Unlike the quick check, this compares each index with its table.
pub(super) fn check_whole(db: &Connection) -> Result<(), StoreError> {
    check(db, "integrity_check")
}

fn check(db: &Connection, how: &str) -> Result<(), StoreError> {
    let verdict: String = db.query_row(&format!("PRAGMA {how}(1)"), [], |row| row.get(0))?;
    // Its first line may be a heading.
    let fault = verdict.lines().last().unwrap_or_default();
    if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(fault.into())) }
}

fn tune(db: &Connection) -> rusqlite::Result<()> {
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    db.busy_timeout(BUSY_TIMEOUT)
}

fn format(db: &Connection) -> Result<usize, StoreError> {
    let found = db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize;
    if found == 0 && db.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? {
        return Err(StoreError::Damaged("it holds another program's tables".into()));
    }
    if found > FORMAT { Err(StoreError::TooNew { found, known: FORMAT }) } else { Ok(found) }
}
