//! The durable queue of messages for webhooks.

use std::sync::LazyLock;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Delivery, DeliveryStatus, RunId};
use rusqlite::{OptionalExtension, params};
use tokio::sync::watch;

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

/// Signalled before the write commits. That is safe, because a read waits for all queued writes.
static QUEUED: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

/// A message that has not been delivered yet.
pub struct WebhookMessage {
    pub id: String,
    /// The name of the API key that owns the message's run.
    pub key: String,
    pub url: String,
    pub body: String,
    pub attempts: u32,
}

/// Returns a receiver that is signalled whenever a message is queued.
pub fn watch() -> watch::Receiver<()> {
    QUEUED.subscribe()
}

pub fn set_webhook(db: &Tx, run: &RunId, url: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET webhook = ? WHERE id = ?")?
        .execute(params![url, Id(run)])
        .map(drop)
}

/// Queues `subject`, an object, with the field `event` added.
pub fn queue(
    db: &Tx,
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
        ghostswarm_protocol::fresh_id("msg"),
        Id(run),
        url,
        event,
        Time(Utc::now()),
        subject.to_string()
    ])?;
    QUEUED.send_replace(());
    Ok(())
}

/// Returns the id, URL and due time of the next messages, except those to the `excluded` URLs.
pub fn upcoming(
    db: &Tx,
    excluded: &[String],
    limit: usize,
) -> Result<Vec<(String, String, DateTime<Utc>)>> {
    db.prepare_cached(
        "SELECT id, url, due_at FROM deliveries WHERE due_at IS NOT NULL
         AND url NOT IN (SELECT value FROM json_each(?)) ORDER BY due_at LIMIT ?",
    )?
    .query_map(params![Json(excluded), limit], |row| {
        Ok((row.get(0)?, row.get(1)?, row.get::<_, Time>(2)?.0))
    })?
    .collect()
}

/// Returns a message, or `None` if it is not due or has been deleted.
pub fn due_message(db: &Tx, id: &str, now: DateTime<Utc>) -> Result<Option<WebhookMessage>> {
    db.prepare_cached("SELECT key, url, body, attempts FROM deliveries JOIN runs ON runs.id = run WHERE deliveries.id = ? AND due_at <= ?")?
        .query_row(params![id, Time(now)], |row| Ok(WebhookMessage { id: id.into(), key: row.get(0)?, url: row.get(1)?, body: row.get(2)?, attempts: row.get(3)? }))
        .optional()
}

/// Records an attempt. If no further attempt is due, the body is cleared.
pub fn attempted(
    db: &Tx,
    id: &str,
    error: Option<&str>,
    again_at: Option<DateTime<Utc>>,
) -> Result<()> {
    db.prepare_cached("UPDATE deliveries SET attempts = attempts + 1, error = ?2, due_at = ?3, body = iif(?3 IS NULL, '', body) WHERE id = ?1")?
        .execute(params![id, error, again_at.map(Time)])
        .map(drop)
}

/// Lists a run's deliveries, oldest first.
pub fn of_run(db: &Tx, run: &RunId) -> Result<Vec<Delivery>> {
    db.prepare_cached("SELECT id, event, attempts, created_at, due_at, error FROM deliveries WHERE run = ? ORDER BY rowid")?
        .query_map([Id(run)], |row| {
            let (next_at, error) = (columns::time(row, "due_at")?, row.get("error")?);
            let status = match (next_at, &error) {
                (Some(_), _) => DeliveryStatus::Pending,
                (None, None) => DeliveryStatus::Delivered,
                (None, Some(_)) => DeliveryStatus::Failed,
            };
            Ok(Delivery { id: row.get("id")?, run_id: run.clone(), event: row.get("event")?, status, attempts: row.get("attempts")?, created_at: row.get::<_, Time>("created_at")?.0, next_at, error })
        })?
        .collect()
}

/// Returns the secret that signs a key's messages. It is generated at first use, and again with
/// `renew`. SQLite's generator is ChaCha20, seeded by the operating system.
pub fn secret(db: &Tx, key: &str, renew: bool) -> Result<Vec<u8>> {
    db.prepare_cached("INSERT INTO webhook_secrets VALUES (?, randomblob(32)) ON CONFLICT DO UPDATE SET secret = excluded.secret WHERE ?")?
        .execute(params![key, renew])?;
    db.prepare_cached("SELECT secret FROM webhook_secrets WHERE key = ?")?
        .query_row([key], |row| row.get(0))
}
