//! The `rules` table: which lessons are corrections that the user gave, and that apply from then
//! on.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::MemoryId;
use rusqlite::params;

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: MemoryId,
    pub said: DateTime<Utc>,
    pub sentence: String,
}

pub fn add(db: &Tx, lesson: MemoryId, said: DateTime<Utc>) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO rules VALUES (?, ?)")?
        .execute(params![Id(lesson), Time(said)])
        .map(drop)
}

pub fn is_rule(db: &Tx, id: MemoryId) -> Result<bool> {
    db.prepare_cached("SELECT EXISTS (SELECT 1 FROM rules WHERE id = ?)")?
        .query_row([Id(id)], |row| row.get(0))
}

/// Lists the active rules, newest first.
pub fn active(db: &Tx, id_range: OwnerIdRange, limit: u32) -> Result<Vec<Rule>> {
    db.prepare_cached(
        "SELECT rules.id, said, body ->> 'fix' FROM rules CROSS JOIN skills USING (id)
         WHERE rules.id >> 32 = ? AND accepted = 1 ORDER BY said DESC, rules.id DESC LIMIT ?",
    )?
    .query_map(params![id_range.number, limit], |row| {
        Ok(Rule { id: columns::id(row, 0)?, said: row.get::<_, Time>(1)?.0, sentence: row.get(2)? })
    })?
    .collect()
}
