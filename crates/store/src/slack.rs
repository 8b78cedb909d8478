//! The durable queue of messages from Slack, and the record of what has been posted there. The
//! caller chooses the types of `body` and `progress`.

use chrono::Utc;
use ghostswarm_protocol::{Owner, RunId};
use rusqlite::{OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

/// A message that has arrived from Slack.
pub struct QueuedMessage<T> {
    pub id: String,
    pub owner: Owner,
    pub thread: String,
    /// The webhook for background work that the message's turn starts.
    pub address: String,
    pub body: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueOutcome {
    Queued,
    Repeated,
    Full,
}

pub struct Unanswered<T> {
    pub id: String,
    pub owner: Owner,
    /// Whether an earlier server process began the message's turn.
    pub begun: bool,
    pub run: Option<RunId>,
    pub body: T,
}

/// Queues a message, unless it is a repeat or `limit` messages are unanswered.
pub fn accept(
    db: &Tx,
    arrival: &QueuedMessage<impl Serialize>,
    limit: u32,
) -> Result<QueueOutcome> {
    let QueuedMessage { id, owner, thread, address, body } = arrival;
    if db.prepare_cached("SELECT 1 FROM slack_messages WHERE id = ?")?.exists([id])? {
        return Ok(QueueOutcome::Repeated);
    }
    let added = db
        .prepare_cached(
            "INSERT INTO slack_messages (id, key, user, time, thread, address, body)
             SELECT ?, ?, ?, ?, ?, ?, ?
             WHERE (SELECT count(*) FROM slack_messages WHERE body IS NOT NULL) < ?",
        )?
        .execute(params![
            id,
            owner.key,
            owner.user_or_empty(),
            Time(Utc::now()),
            thread,
            address,
            Json(body),
            limit
        ])?;
    Ok(if added > 0 { QueueOutcome::Queued } else { QueueOutcome::Full })
}

/// The thread of each unanswered message.
pub fn waiting(db: &Tx) -> Result<Vec<String>> {
    db.prepare_cached("SELECT thread FROM slack_messages WHERE body IS NOT NULL")?
        .query_map([], |row| row.get(0))?
        .collect()
}

/// The oldest unanswered message of a thread.
pub fn next<T: DeserializeOwned>(db: &Tx, thread: &str) -> Result<Option<Unanswered<T>>> {
    db.prepare_cached(
        "SELECT * FROM slack_messages WHERE thread = ? AND body IS NOT NULL ORDER BY rowid LIMIT 1",
    )?
    .query_row([thread], |row| {
        Ok(Unanswered {
            id: row.get("id")?,
            owner: columns::owner(row)?,
            begun: row.get("begun")?,
            run: columns::id(row, "run")?,
            body: row.get::<_, Json<T>>("body")?.0,
        })
    })
    .optional()
}

/// Records that a message's turn has begun. Returns false if the message has been erased.
pub fn begin(db: &Tx, id: &str, run: Option<&RunId>) -> Result<bool> {
    db.prepare_cached("UPDATE slack_messages SET begun = 1, run = ? WHERE id = ?")?
        .execute(params![Id(run), id])
        .map(|changed| changed > 0)
}

/// Marks a message as answered.
pub fn close(db: &Tx, id: &str) -> Result<()> {
    db.prepare_cached("UPDATE slack_messages SET body = NULL WHERE id = ?")?.execute([id]).map(drop)
}

/// The id of a thread's last message whose run holds the conversation, and that run.
pub fn last_turn(db: &Tx, owner: &Owner, thread: &str) -> Result<Option<(String, RunId)>> {
    db.prepare_cached(
        "SELECT said.id, run FROM slack_messages AS said CROSS JOIN runs ON runs.id = run
         WHERE thread = ? AND runs.key = ? AND runs.user = ? AND head IS NOT NULL
         ORDER BY said.rowid DESC LIMIT 1",
    )?
    .query_row(params![thread, owner.key, owner.user_or_empty()], |row| {
        Ok((row.get(0)?, columns::id(row, 1)?))
    })
    .optional()
}

/// The id of a thread's last answered message, however its turn ended.
pub fn last_answered(db: &Tx, thread: &str) -> Result<Option<String>> {
    db.prepare_cached(
        "SELECT id FROM slack_messages WHERE thread = ? AND body IS NULL ORDER BY rowid DESC LIMIT 1",
    )?
    .query_row([thread], |row| row.get(0))
    .optional()
}

/// The webhook for what a chat starts, if the chat is a turn in Slack.
pub fn address(db: &Tx, chat: &RunId) -> Result<Option<String>> {
    db.prepare_cached("SELECT address FROM slack_messages WHERE run = ?")?
        .query_row([Id(chat)], |row| row.get(0))
        .optional()
}

/// Returns the webhook, or else the Slack address, of the root run that an approval belongs to.
pub fn address_of_approval(db: &Tx, approval: &str) -> Result<Option<String>> {
    let run: Option<RunId> = db
        .prepare_cached("SELECT run FROM approvals WHERE id = ?")?
        .query_row([approval], |row| columns::id(row, 0))
        .optional()?;
    let Some(root) = run.map(|run| run.root()) else {
        return Ok(None);
    };
    db.prepare_cached(
        "SELECT coalesce((SELECT webhook FROM runs WHERE id = ?1),
                         (SELECT address FROM slack_messages WHERE run = ?1))",
    )?
    .query_row([Id(root)], |row| row.get(0))
}

pub fn progress<T: DeserializeOwned>(db: &Tx, id: &str) -> Result<Option<T>> {
    db.prepare_cached("SELECT progress FROM slack_posts WHERE id = ?")?
        .query_row([id], |row| Ok(row.get::<_, Json<T>>(0)?.0))
        .optional()
}

pub fn keep_progress(db: &Tx, id: &str, progress: &impl Serialize) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO slack_posts VALUES (?, ?, ?)")?
        .execute(params![id, Time(Utc::now()), Json(progress)])
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::in_memory;

    #[test]
    fn a_full_queue_still_knows_a_repeat_and_has_room_after_an_answer() {
        let db = in_memory();
        let offer = |id: &str| {
            let (owner, thread, address) = (Owner::new("key", None), "t".into(), String::new());
            accept(&db, &QueuedMessage { id: id.into(), owner, thread, address, body: id }, 2)
                .unwrap()
        };
        let (queued, repeated) = (QueueOutcome::Queued, QueueOutcome::Repeated);
        assert_eq!(["b", "a", "c", "a"].map(offer), [queued, queued, QueueOutcome::Full, repeated]);
        close(&db, "b").unwrap();
        assert_eq!(["b", "c"].map(offer), [repeated, queued]);
        assert_eq!(next::<String>(&db, "t").unwrap().unwrap().body, "a");
    }
}
