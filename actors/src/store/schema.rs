//! Opening the database file, and bringing it to the current format.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use super::StoreError;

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
];

/// Commands with a runtime of their own share the file, so a write may have to wait for theirs.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const CACHED_STATEMENTS: usize = 128;

pub(super) fn open_for_writing(path: &Path) -> Result<Connection, StoreError> {
    let mut db = Connection::open(path)?;
    tune(&db)?;
    format(&db)?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000;")?;
    Migrations::from_slice(MIGRATIONS)
        .to_latest(&mut db)
        .map_err(|error| StoreError::Failed(error.to_string()))?;
    Ok(db)
}

#[cfg(test)]
pub(crate) fn in_memory() -> Connection {
    open_for_writing(Path::new(":memory:")).unwrap()
}

/// Empties the write-ahead log, which holds old versions of pages. `secure_delete` zeroes a deleted
/// row, but not the stale copies that moving it between pages left; only `rewrite` drops those.
pub(super) fn scrub(db: &Connection, rewrite: bool) -> Result<(), StoreError> {
    if rewrite {
        // The new copy may be larger than memory.
        let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM;");
        db.execute_batch("PRAGMA temp_store = MEMORY;").and(rewritten)?;
    }
    let busy: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if busy {
        Err(StoreError::Failed("another process keeps its log from being emptied".into()))
    } else {
        Ok(())
    }
}

pub(super) fn open_for_reading(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    tune(&db)?;
    Ok(db)
}

/// Checks a database without changing it, and gives its format's number.
pub fn inspect(path: &Path) -> Result<usize, StoreError> {
    let db = open_for_reading(path)?;
    let format = format(&db)?;
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(format) } else { Err(StoreError::Failed(verdict)) }
}

fn tune(db: &Connection) -> rusqlite::Result<()> {
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    db.busy_timeout(BUSY_TIMEOUT)
}

fn format(db: &Connection) -> Result<usize, StoreError> {
    let found = db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize;
    let known = MIGRATIONS.len();
    if found > known { Err(StoreError::TooNew { found, known }) } else { Ok(found) }
}
