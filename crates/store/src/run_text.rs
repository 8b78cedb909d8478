//! Lists every column that holds a run's text, so that forgotten passages can be redacted.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Owner, RunId};
use rusqlite::{OptionalExtension, params, types::Value};

use crate::{Result, Tx, columns, columns::Id};

pub struct Column {
    table: &'static str,
    name: &'static str,
    /// The column that names the row's run, and one that tells that run's rows apart.
    keys: [&'static str; 2],
    filter: &'static str,
    pub is_json: bool,
    /// Whether the column holds what the run returned to its owner, and not a record of its steps.
    pub is_result: bool,
}

impl Column {
    const fn json(table: &'static str, name: &'static str, keys: [&'static str; 2]) -> Self {
        Self { table, name, keys, filter: "TRUE", is_json: true, is_result: false }
    }

    const fn result(self) -> Self {
        Self { is_result: true, ..self }
    }

    const fn plain(self) -> Self {
        Self { is_json: false, ..self }
    }

    const fn only(self, filter: &'static str) -> Self {
        Self { filter, ..self }
    }
}

/// A root run's title and its step `work` are the user's own words, so they are not among these.
static COLUMNS: [Column; 10] = [
    Column::json("runs", "output", ["id", "id"]).result(),
    Column::json("runs", "error", ["id", "id"]),
    Column::json("runs", "title", ["id", "id"]).plain().only("parent NOT NULL"),
    Column::json("events", "body", ["run", "seq"]),
    Column::json("steps", "result", ["run", "path"]).only("path NOT IN ('work', 'response')"),
    Column::json("steps", "result", ["run", "path"]).only("path = 'response'").result(),
    Column::json("approvals", "arguments", ["run", "id"]),
    Column::json("deliveries", "body", ["run", "id"]).result(),
    Column::json("sleep_changes", "text", ["run", "id"]).plain(),
    Column::json("schedules", "last_result", ["last_run", "id"]).plain().result(),
];

/// One value in one of the columns.
pub struct Cell {
    pub column: &'static Column,
    keys: [Value; 2],
    pub text: String,
}

/// Calls `visit` with each text of a run and of the runs below it.
pub fn for_each(db: &Tx, run: &RunId, mut visit: impl FnMut(Cell)) -> Result<()> {
    for column in &COLUMNS {
        let Column { table, name, keys: [of_run, of_row], filter, .. } = column;
        let mut select = db.prepare_cached(&format!(
            "SELECT {of_run}, {of_row}, {name} FROM {table}
             WHERE {of_run} >= ?1 AND {of_run} < ?1 || '/' AND {name} NOT NULL AND {filter}"
        ))?;
        let mut rows = select.query([Id(run)])?;
        while let Some(row) = rows.next()? {
            visit(Cell { column, keys: [row.get(0)?, row.get(1)?], text: row.get(2)? });
        }
    }
    Ok(())
}

/// Replaces a cell's text, unless the cell has changed since it was read.
pub fn replace(db: &Tx, cell: &Cell, text: &str) -> Result<()> {
    let Column { table, name, keys: [of_run, of_row], .. } = cell.column;
    db.prepare_cached(&format!(
        "UPDATE {table} SET {name} = ? WHERE {of_run} = ? AND {of_row} = ? AND {name} = ?"
    ))?
    .execute(params![text, cell.keys[0], cell.keys[1], cell.text])
    .map(drop)
}

/// Returns the input of a job or a goal, as JSON.
pub fn work(db: &Tx, run: &RunId) -> Result<Option<String>> {
    db.prepare_cached("SELECT result FROM steps WHERE run = ? AND path = 'work'")?
        .query_row([Id(run)], |row| row.get(0))
        .optional()
        .map(Option::flatten)
}

/// Returns an owner's chats in this period that stored no conversation: failed chats, and a
/// client's requests for titles and the like. Only their time shows which history they may have
/// been sent.
pub fn chats_without_messages(
    db: &Tx,
    owner: &Owner,
    (from, until): (DateTime<Utc>, DateTime<Utc>),
) -> Result<Vec<RunId>> {
    db.prepare_cached(
        "SELECT id FROM runs WHERE key = ? AND user = ? AND parent IS NULL AND id >= ? AND id < ?
         AND head IS NULL AND NOT resumable AND kind IN ('chat', 'swarm')",
    )?
    .query_map(
        params![
            owner.key,
            owner.user_or_empty(),
            Id(RunId::first_at(from)),
            Id(RunId::first_at(until)),
        ],
        |row| columns::id(row, 0),
    )?
    .collect()
}
