//! The database's formats, and the migrations between them. SQLite's `user_version` holds the
//! format.

use rusqlite::Connection;
use rusqlite_migration::{M, Migrations};

use crate::StoreError;

/// The first format that was released. The first migration creates it in an empty database.
const OLDEST_FORMAT: usize = 9;
/// Only append to this list, because a released migration never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/009_schema.sql"),
    include_str!("migrations/010_deleting_and_holds.sql"),
];
pub(super) const FORMAT: usize = OLDEST_FORMAT + MIGRATIONS.len() - 1;

/// Brings the database to the current format, in one transaction.
pub(super) fn migrate(db: &mut Connection) -> Result<(), StoreError> {
    // The library numbers migrations by their position, so empty ones stand for formats 1 to 8.
    let scripts = (1..OLDEST_FORMAT).map(|_| "").chain(MIGRATIONS.iter().copied());
    Migrations::new(scripts.map(M::up).collect()).to_latest(db).map_err(|error| match error {
        rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
        other => StoreError::Failed(other.to_string()),
    })
}

/// Returns the database's format, which is 0 for a new file. Fails unless this version can read it.
pub(super) fn format(db: &Connection) -> Result<usize, StoreError> {
    let found = db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize;
    if found == 0 && db.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? {
        return Err(StoreError::Damaged("it holds another program's tables".into()));
    }
    match found {
        0 | OLDEST_FORMAT..=FORMAT => Ok(found),
        1..OLDEST_FORMAT => Err(StoreError::TooOld { found, oldest: OLDEST_FORMAT }),
        _ => Err(StoreError::TooNew { found, known: FORMAT }),
    }
}
