//! The handle that a read or a write receives. Other crates can only pass it to the table modules.

use rusqlite::{CachedStatement, Connection, Params, Row, Statement};

/// Why a query failed. Callers pass it on, and the store turns it into a [`crate::StoreError`].
pub type Error = rusqlite::Error;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An open transaction.
pub struct Tx(pub(crate) Connection);

impl Tx {
    pub(crate) fn prepare(&self, sql: &str) -> Result<Statement<'_>> {
        self.0.prepare(sql)
    }

    pub(crate) fn prepare_cached(&self, sql: &str) -> Result<CachedStatement<'_>> {
        self.0.prepare_cached(sql)
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.0.execute(sql, params)
    }

    #[cfg(test)]
    pub(crate) fn execute_batch(&self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql)
    }

    pub(crate) fn query_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<T> {
        self.0.query_row(sql, params, read)
    }
}

/// Fails a transaction because a record that it needs is gone.
pub fn not_found() -> Error {
    Error::QueryReturnedNoRows
}

/// Fails a transaction because a stored value cannot be used.
pub fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::ToSqlConversionFailure(cause.into())
}
