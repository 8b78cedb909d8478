//! The column `owners.dream_at`, which says when memory consolidation next has work for an owner.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner};
use rusqlite::params;

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Time},
};

pub fn owners_due(db: &Tx, now: DateTime<Utc>) -> Result<Vec<Owner>> {
    db.prepare_cached("SELECT key, user FROM owners INDEXED BY owners_by_dream WHERE dream_at <= ? AND key IS NOT NULL")?
        .query_map([Time(now)], columns::owner)?
        .collect()
}

pub fn is_due(db: &Tx, id_range: OwnerIdRange, now: DateTime<Utc>) -> Result<bool> {
    db.prepare_cached("SELECT EXISTS (SELECT 1 FROM owners WHERE number = ? AND dream_at <= ?)")?
        .query_row(params![id_range.number, Time(now)], |row| row.get(0))
}

pub fn set_due(db: &Tx, id_range: OwnerIdRange, due: Option<DateTime<Utc>>) -> Result<()> {
    db.prepare_cached("UPDATE owners SET dream_at = ? WHERE number = ?")?
        .execute(params![due.map(Time), id_range.number])
        .map(drop)
}

/// Returns the memories that a sleep changed and that have since been deleted.
pub fn deleted_since_changed(db: &Tx, id_range: OwnerIdRange) -> Result<Vec<MemoryId>> {
    db.prepare_cached("SELECT DISTINCT memory FROM sleep_changes WHERE memory BETWEEN ? AND ? AND NOT EXISTS (SELECT 1 FROM memories WHERE id = memory)")?
        .query_map([Id(id_range.lower_bound()), Id(id_range.last())], |row| columns::id(row, 0))?
        .collect()
}
