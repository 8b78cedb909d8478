//! Replies that a client may fetch again or build on. Each is a step of its run, and so is erased
//! and pruned with it.

use chrono::{DateTime, Utc};
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{
    journal,
    messages::{self, Chain},
};
use crate::protocol::{Owner, RunId};

const STEP: &str = "response";

/// Keeps a reply, and makes `conversation` its run's. If the run has been erased, nothing is kept.
pub fn keep(
    db: &Connection,
    run: &RunId,
    reply: &str,
    conversation: &Chain,
    time: DateTime<Utc>,
) -> Result<()> {
    if db.prepare_cached("SELECT 1 FROM runs WHERE id = ?")?.exists([run])? {
        journal::record_step(db, run, STEP, Some(reply))?;
        messages::keep(db, run, conversation, time)?;
    }
    Ok(())
}

pub fn get(db: &Connection, owner: &Owner, run: &RunId) -> Result<Option<String>> {
    db.prepare_cached(
        "SELECT result FROM steps JOIN runs ON id = run WHERE run = ? AND path = ? AND key = ? AND user = ?",
    )?
    .query_row(params![run, STEP, owner.key, owner.user_or_empty()], |row| row.get(0))
    .optional()
}
