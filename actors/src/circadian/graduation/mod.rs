//! Turning a procedure that keeps succeeding into one of its owner's tools.

use chrono::{DateTime, Utc};
use rusqlite::Connection;
use serde_json::Value;

use crate::{
    agent::Kit,
    protocol::{Owner, RunError},
    run::Run,
    store::memory::Space,
};

/// Owners for whom `once` has something to do.
pub(super) async fn owners(_kit: &Kit) -> Result<Vec<Owner>, RunError> {
    Ok(Vec::new())
}

/// One piece of work: at most one model call. False if none was left.
pub(super) async fn once(_run: &Run, _kit: &Kit, _now: DateTime<Utc>) -> Result<bool, RunError> {
    Ok(false)
}

/// Takes back one change that was logged with `Undo::Graduation`.
pub(super) fn undo(_db: &Connection, _space: Space, _how: &Value) -> rusqlite::Result<()> {
    Ok(())
}
