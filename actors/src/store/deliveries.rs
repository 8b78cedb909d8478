//! The durable queue of messages for webhooks.

use std::sync::LazyLock;

use chrono::Utc;
use rusqlite::{Connection, OptionalExtension, Result, params};
use serde_json::json;
use tokio::sync::watch;

use super::{
    columns::Time,
    runs::{self, Scope},
};
use crate::protocol::RunId;

/// Touched inside the write, which a reader that it wakes then waits for.
static QUEUED: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

pub fn set_webhook(db: &Connection, run: &RunId, url: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET webhook = ? WHERE id = ?")?
        .execute(params![url, run])
        .map(drop)
}

/// Queues the run, as it is in this transaction, for its webhook if it has one. `event` is like
/// `run.waiting`.
pub fn announce(db: &Connection, id: &RunId, event: &str) -> Result<()> {
    let url: Option<String> = db
        .prepare_cached("SELECT webhook FROM runs WHERE id = ? AND webhook IS NOT NULL")?
        .query_row([id], |row| row.get(0))
        .optional()?;
    let Some(url) = url else { return Ok(()) };
    queue(db, id, &url, event, json!(runs::get(db, &Scope::default(), id)?))
}

/// Queues `subject`, an object, with the field `event` added.
pub fn queue(
    db: &Connection,
    run: &RunId,
    url: &str,
    event: &str,
    mut subject: serde_json::Value,
) -> Result<()> {
    subject["event"] = event.into();
    db.prepare_cached(
        "INSERT INTO deliveries (id, run, url, event, created_at, due_at, body)
         VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)",
    )?
    .execute(params![
        crate::fresh_id("msg"),
        run,
        url,
        event,
        Time(Utc::now()),
        subject.to_string()
    ])?;
    QUEUED.send_replace(());
    Ok(())
}
