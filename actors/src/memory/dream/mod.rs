//! Memory's part in a sleep.

use chrono::{DateTime, Utc};
use rusqlite::Connection;
use serde_json::Value;

use super::Memory;
use crate::{
    protocol::{Owner, RunError},
    run::Run,
    store::memory::Space,
};

impl Memory {
    /// Owners whose journal a light sleep could work on.
    pub(crate) async fn with_backlog(&self) -> Result<Vec<Owner>, RunError> {
        Ok(Vec::new())
    }

    /// Does one batch of the journal of the run's owner. False if none was left.
    pub(crate) async fn drain_once(&self, _run: &Run) -> Result<bool, RunError> {
        Ok(false)
    }

    /// Owners for whom `dream_once` has something to do.
    pub(crate) async fn with_news(&self, _now: DateTime<Utc>) -> Result<Vec<Owner>, RunError> {
        Ok(Vec::new())
    }

    /// One piece of dreaming: at most one model call, and one commit. False if none was left.
    pub(crate) async fn dream_once(
        &self,
        _run: &Run,
        _now: DateTime<Utc>,
    ) -> Result<bool, RunError> {
        Ok(false)
    }

    /// Brings caches up to date after a sleep's changes or their undoing are committed.
    pub(crate) fn refresh(&self, _space: Space) {}
}

/// Takes back one change that was logged with `Undo::Dream`. A sleep's changes come newest first.
pub(crate) fn undo(_db: &Connection, _space: Space, _how: &Value) -> rusqlite::Result<()> {
    Ok(())
}
