//! Copies of the whole database: for a backup, and before a migration.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use crate::{StoreError, connection, schema};

/// A copy's file name is the database's name, this text and the copy's format.
const BEFORE_MIGRATION: &str = ".format-";

/// Writes all committed data to a new file, checks that file and returns its format. It blocks no
/// writer, and changes nothing at `from`.
pub fn snapshot(from: &Path, to: &Path) -> Result<usize, StoreError> {
    connection::refuse_if_emptied(from)?;
    write(&connection::open_for_reading(from)?, to)?;
    connection::inspect(to)
}

/// Copies the database before it is migrated, and deletes the copies from earlier migrations.
pub(super) fn before_migration(
    db: &Connection,
    path: &Path,
    format: usize,
) -> Result<(), StoreError> {
    let named = |number: usize| beside(path, &format!("{BEFORE_MIGRATION}{number}"));
    let (copy, temporary) = (named(format), beside(path, &format!("{BEFORE_MIGRATION}draft")));
    let _ = fs::remove_file(&temporary);
    let keep = || -> Result<(), StoreError> {
        write(db, &temporary)?;
        File::options().write(true).open(&temporary)?.sync_all()?;
        fs::rename(&temporary, &copy)?;
        // Only Unix can sync a folder.
        if let Some(folder) = path.parent().filter(|_| cfg!(unix)) {
            File::open(Path::new(".").join(folder))?.sync_all()?;
        }
        Ok(())
    };
    keep().map_err(|error| {
        let _ = fs::remove_file(&temporary);
        StoreError::Failed(format!(
            "it must be copied before it is upgraded, and nothing was changed, because {error}"
        ))
    })?;
    (1..format).for_each(|older| drop(fs::remove_file(named(older))));
    tracing::warn!(
        "upgrading the database from format {format}; {} holds it as it was, until something is deleted or forgotten",
        copy.display()
    );
    Ok(())
}

/// Deletes the copies that upgrades made, since they hold all that was stored before.
pub(super) fn remove_from_before_migrations(path: &Path) -> io::Result<()> {
    let formats = (1..schema::FORMAT).map(|format| format.to_string());
    for format in formats.chain(["draft".into()]) {
        let copy = beside(path, &format!("{BEFORE_MIGRATION}{format}"));
        match fs::remove_file(&copy) {
            Ok(()) => tracing::warn!("{} is deleted, since it holds deleted data", copy.display()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Returns `path` with `suffix` appended to its file name.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn write(db: &Connection, to: &Path) -> Result<(), StoreError> {
    let mut private = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut private, 0o600);
    private.write(true).create_new(true).open(to)?;
    // The path is absolute so that SQLite does not read it as a URI, and is bound as bytes because
    // it need not be UTF-8.
    let name = std::path::absolute(to)?.into_os_string().into_encoded_bytes();
    db.execute("VACUUM INTO CAST(? AS TEXT)", [name])?;
    Ok(())
}
