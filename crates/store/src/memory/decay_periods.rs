//! The `fadings` table: the periods whose episodes have decayed, which means that recall ranks them
//! lower because they were not used for a long time.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::MemoryId;
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::{OwnerIdRange, consolidation_state};
use crate::{Result, Tx, columns, columns::Time};

/// A period. Episodes that were last written or recalled within it have decayed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DecayPeriod {
    pub since: Option<DateTime<Utc>>,
    pub until: DateTime<Utc>,
}

pub fn add(
    db: &Tx,
    id_range: OwnerIdRange,
    DecayPeriod { since, until }: DecayPeriod,
) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO fadings VALUES (?, ?, ?, 0)")?
        .execute(params![id_range.number, Time(until), since.map(Time)])
        .map(drop)
}

/// Undoes the decay of a period. Its row stays, so that the next period begins after it.
pub fn undo(db: &Tx, id_range: OwnerIdRange, until: DateTime<Utc>) -> Result<()> {
    db.prepare_cached("UPDATE fadings SET undone = 1 WHERE owner = ? AND until = ?")?
        .execute(params![id_range.number, Time(until)])
        .map(drop)
}

/// Returns the end of the latest period, even if its decay was undone.
pub fn latest_end(db: &Tx, id_range: OwnerIdRange) -> Result<Option<DateTime<Utc>>> {
    db.prepare_cached("SELECT max(until) AS until FROM fadings WHERE owner = ?")?
        .query_row([id_range.number], |row| columns::time(row, "until"))
}

/// Lists the periods whose decay is not undone, earliest first.
pub fn list(db: &Tx, id_range: OwnerIdRange) -> Result<Vec<DecayPeriod>> {
    db.prepare_cached("SELECT * FROM fadings WHERE owner = ? AND NOT undone ORDER BY until")?
        .query_map([id_range.number], |row| {
            Ok(DecayPeriod {
                since: columns::time(row, "since")?,
                until: row.get::<_, Time>("until")?.0,
            })
        })?
        .collect()
}

pub fn has_decayed(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<bool> {
    let Some((_, touched)) = consolidation_state::of_episode(db, id)? else {
        return Ok(false);
    };
    db.prepare_cached("SELECT NOT undone AND coalesce(since <= ?2, TRUE) FROM fadings WHERE owner = ?1 AND until > ?2 ORDER BY until LIMIT 1")?
        .query_row(params![id_range.number, Time(touched)], |row| row.get(0))
        .optional()
        .map(Option::unwrap_or_default)
}
