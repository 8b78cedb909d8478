//! Opens the database for writing: checks it, copies it if its format is older, and migrates it.

use std::{fs, path::Path};

use rusqlite::{Connection, OpenFlags};

use crate::{
    Result, StoreError, Tx,
    connection::{
        check, configure, empty_log, is_small, refuse_if_emptied, skip_checkpoint_on_close,
    },
    copies, schema, vfs,
};

/// Files of earlier formats were written without our VFS, so they may hold copies of deleted rows.
const FIRST_WITHOUT_STALE_ROWS: usize = 10;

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
    configure(&db)?;
    skip_checkpoint_on_close(&db, true)?;
    let found = schema::format(&db)?;
    let is_older = (1..schema::FORMAT).contains(&found);
    if is_older || is_small(path) {
        check(&db, "quick_check")?;
    }
    if is_older {
        copies::before_migration(&db, path, found)?;
    }
    skip_checkpoint_on_close(&db, false)?;
    // On macOS a plain `fsync` leaves data in the drive's own cache, where a power cut loses it.
    // `fullfsync` flushes that cache too, and has no effect on other systems.
    db.execute_batch(
        "PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 4000;",
    )?;
    // The VFS relies on this limit, which SQLite raises to the size of a file that is past it.
    let limit: u32 =
        db.pragma_update_and_check(None, "max_page_count", vfs::MAX_PAGES, |row| row.get(0))?;
    if limit > vfs::MAX_PAGES {
        return Err(StoreError::Failed("it is larger than its limit of 128 GiB".into()));
    }
    if (1..FIRST_WITHOUT_STALE_ROWS).contains(&found) {
        rewrite(&db)?;
    }
    schema::migrate(&mut db)?;
    if is_older {
        empty_log(&db)?;
    }
    Ok(db)
}

/// Drops the stale copies of rows that a file holds if it was written without our VFS.
fn rewrite(db: &Connection) -> Result<(), StoreError> {
    // The new copy may be larger than memory.
    let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM;");
    Ok(db.execute_batch("PRAGMA temp_store = MEMORY;").and(rewritten)?)
}

/// Returns an empty in-memory database of the current format, for tests.
pub fn in_memory() -> Tx {
    Tx(open_for_writing(Path::new(":memory:")).expect("the migrations run on an empty database"))
}

/// The number of rows in a table, for tests.
pub fn count_rows(db: &Tx, table: &'static str) -> Result<u64> {
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_database_has_the_current_format_and_asks_for_full_syncs() {
        let db = in_memory();
        assert_eq!(schema::format(&db.0).unwrap(), schema::FORMAT);
        assert!(db.query_row("PRAGMA fullfsync", [], |row| row.get::<_, bool>(0)).unwrap());
    }

    #[test]
    fn a_format_that_was_never_released_is_refused_and_nothing_changes() {
        for format in 1..=8 {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("db");
            let setup = format!("CREATE TABLE runs (id); PRAGMA user_version = {format}");
            Connection::open(&path).unwrap().execute_batch(&setup).unwrap();
            let before = fs::read(&path).unwrap();
            let error = open_for_writing(&path).unwrap_err();
            assert!(matches!(error, StoreError::TooOld { found, oldest: 9 } if found == format));
            assert_eq!(fs::read(&path).unwrap(), before);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }
}
