//! The errors that the store reports to its callers.

use ghostswarm_protocol::{ErrorCode, RunError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the database has format {found}, and this ghostswarm reads up to {known}; upgrade ghostswarm. Nothing was changed"
    )]
    TooNew { found: usize, known: usize },
    #[error(
        "the database has format {found}, which no release of ghostswarm wrote, and this ghostswarm reads format {oldest} and later; start with an empty data folder. Nothing was changed"
    )]
    TooOld { found: usize, oldest: usize },
    #[error("the disk is full or failing ({0}); nothing can be stored until it has room")]
    Full(String),
    #[error(
        "the database is damaged ({0}), and is left as it is; keep it, and restore a backup to an empty data folder"
    )]
    Damaged(String),
    #[error("a read of the database was interrupted")]
    Interrupted,
    #[error("the database failed: {0}")]
    Failed(String),
}

impl StoreError {
    /// Whether the cause is not specific to one write, so that the next write would fail too.
    pub(crate) fn stops_writes(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Damaged(_))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::*;
        match error.sqlite_error_code() {
            // A spent quota, and a full disk that shows only at a sync, are I/O errors to SQLite.
            Some(DiskFull | SystemIoFailure) => Self::Full(error.to_string()),
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged(error.to_string()),
            Some(OperationInterrupted) => Self::Interrupted,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorCode::StorageFailed, error.to_string())
    }
}
