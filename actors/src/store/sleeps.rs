//! The `sleeps` and `sleep_changes` tables.

use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::columns::Json;
use crate::protocol::{Change, RunId};

/// How to take a change back. Each part of a sleep reads its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    Nothing,
    Dream(Value),
    Lesson(Value),
    Graduation(Value),
}

/// Must share a transaction with the change itself.
pub fn log(db: &Connection, run: &RunId, change: &Change, undo: &Undo) -> Result<()> {
    let Change { kind, memory, text, sources, trial } = change;
    let (kind, text) = (crate::to_json(kind).replace('"', ""), crate::excerpt(text, 1000));
    db.prepare_cached("INSERT INTO sleep_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![run, kind, memory, text, Json(sources), trial.map(Json), Json(undo)])
        .map(drop)
}
