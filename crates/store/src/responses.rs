//! Replies that a client may fetch again or build on. Each is a step of its run, and so is erased
//! and pruned with it.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunId};
use rusqlite::{OptionalExtension, params};

use crate::{Result, Tx, columns::Id, journal, message_tree, messages, messages::Chain};

const STEP: &str = "response";

/// Keeps a reply, and makes `conversation` its run's. If the run has been erased, nothing is kept.
///
/// A turn in which the agent forgot something has no stored result. For such a turn, only `blank`
/// and the earlier turns are stored, so that the client can still continue from it.
pub fn keep(
    db: &Tx,
    run: &RunId,
    [reply, blank]: [&str; 2],
    conversation: &Chain,
    time: DateTime<Utc>,
) -> Result<()> {
    let has_result = db
        .prepare_cached("SELECT output IS NOT NULL FROM runs WHERE id = ?")?
        .query_row([Id(run)], |row| row.get(0))
        .optional()?;
    let former_head = message_tree::head(db, run)?;
    match has_result {
        Some(true) => messages::keep(db, run, conversation, time)?,
        Some(false) => messages::keep_earlier_turns(db, run, conversation)?,
        None => return Ok(()),
    }
    journal::record_step(
        db,
        run,
        STEP,
        Some(if has_result == Some(true) { reply } else { blank }),
    )?;
    message_tree::remove_unused(db, former_head)
}

pub fn get(db: &Tx, owner: &Owner, run: &RunId) -> Result<Option<String>> {
    db.prepare_cached(
        "SELECT result FROM steps JOIN runs ON id = run WHERE run = ? AND path = ? AND key = ? AND user = ?",
    )?
    .query_row(params![Id(run), STEP, owner.key, owner.user_or_empty()], |row| row.get(0))
    .optional()
}
