//! The `cascades` table.

use ghostswarm_protocol::{Cascade, CascadePlan, Owner};
use rusqlite::{OptionalExtension, params};

use crate::{
    Result, Tx,
    columns::{Id, Json},
};

/// Stores a cascade in place of any of its name. Nothing is stored if its fit has been erased.
pub fn save(db: &Tx, owner: &Owner, cascade: &Cascade, plan: &CascadePlan) -> Result<()> {
    db.prepare_cached(
        "INSERT OR REPLACE INTO cascades SELECT ?, ?, ?, ?, ? FROM runs WHERE id = ?",
    )?
    .execute(params![
        owner.key,
        owner.user_or_empty(),
        cascade.name,
        Json(cascade),
        Json(plan),
        Id(&cascade.run_id)
    ])
    .map(drop)
}

/// Returns the owner's cascade of this name, or else the one that its key has with no user.
pub fn find(db: &Tx, owner: &Owner, name: &str) -> Result<Option<(Cascade, CascadePlan)>> {
    db.prepare_cached(
        "SELECT body, plan FROM cascades WHERE key = ? AND user IN (?, '') AND name = ?
         ORDER BY user DESC LIMIT 1",
    )?
    .query_row(params![owner.key, owner.user_or_empty(), name], |row| {
        Ok((row.get::<_, Json<Cascade>>(0)?.0, row.get::<_, Json<CascadePlan>>(1)?.0))
    })
    .optional()
}

/// Returns the names that [`find`] finds.
pub fn usable_names(db: &Tx, owner: &Owner) -> Result<Vec<String>> {
    db.prepare_cached(
        "SELECT DISTINCT name FROM cascades WHERE key = ? AND user IN (?, '') ORDER BY name",
    )?
    .query_map(params![owner.key, owner.user_or_empty()], |row| row.get(0))?
    .collect()
}

pub fn get(db: &Tx, owner: &Owner, name: &str) -> Result<Option<Cascade>> {
    db.prepare_cached("SELECT body FROM cascades WHERE key = ? AND user = ? AND name = ?")?
        .query_row(params![owner.key, owner.user_or_empty(), name], |row| {
            Ok(row.get::<_, Json<Cascade>>(0)?.0)
        })
        .optional()
}

/// Returns up to `limit` of the owner's cascades whose names come after `after`.
pub fn list(db: &Tx, owner: &Owner, after: &str, limit: u32) -> Result<Vec<Cascade>> {
    db.prepare_cached(
        "SELECT body FROM cascades WHERE key = ? AND user = ? AND name > ? ORDER BY name LIMIT ?",
    )?
    .query_map(params![owner.key, owner.user_or_empty(), after, limit], |row| {
        Ok(row.get::<_, Json<Cascade>>(0)?.0)
    })?
    .collect()
}

/// Returns false if there was no such cascade.
pub fn delete(db: &Tx, owner: &Owner, name: &str) -> Result<bool> {
    db.prepare_cached("DELETE FROM cascades WHERE key = ? AND user = ? AND name = ?")?
        .execute(params![owner.key, owner.user_or_empty(), name])
        .map(|rows| rows > 0)
}
