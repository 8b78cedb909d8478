//! The `skills` table.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::Space;
use crate::{
    protocol::{MemoryId, Skill, SkillStatus},
    store::columns::{Json, Time},
};

const SELECT: &str =
    "SELECT id, body, accepted, uses, successes, time FROM skills JOIN memories USING (id)";

/// Adds a skill whose memory is stored. `name` tells it from the owner's others.
pub fn add(db: &Connection, space: Space, name: &str, skill: &Skill) -> Result<()> {
    db.prepare_cached("INSERT INTO skills VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            skill.id,
            space.number,
            name,
            column(skill.status),
            skill.uses,
            skill.successes,
            Json(&skill.knowhow)
        ])
        .map(drop)
}

pub fn get(db: &Connection, space: Space, id: MemoryId) -> Result<Option<Skill>> {
    db.prepare_cached(&format!("{SELECT} WHERE id = ? AND owner = ?"))?
        .query_row(params![id, space.number], skill)
        .optional()
}

pub fn named(
    db: &Connection,
    space: Space,
    name: &str,
    status: SkillStatus,
) -> Result<Option<Skill>> {
    db.prepare_cached(&format!("{SELECT} WHERE owner = ? AND skills.name = ? AND accepted = ?"))?
        .query_row(params![space.number, name, column(status)], skill)
        .optional()
}

/// Oldest first.
pub fn list(db: &Connection, space: Space, after: MemoryId, most: u32) -> Result<Vec<Skill>> {
    db.prepare_cached(&format!(
        "{SELECT} WHERE skills.id > ? AND skills.id <= ? ORDER BY skills.id LIMIT ?"
    ))?
    .query_map(params![after.max(space.first()), space.last(), most], skill)?
    .collect()
}

/// The owner must have no skill of that name and status.
pub fn set_status(db: &Connection, space: Space, id: MemoryId, status: SkillStatus) -> Result<()> {
    db.prepare_cached("UPDATE skills SET accepted = ? WHERE id = ? AND owner = ?")?
        .execute(params![column(status), id, space.number])
        .map(drop)
}

fn column(status: SkillStatus) -> u8 {
    match status {
        SkillStatus::Candidate => 0,
        SkillStatus::Active => 1,
        SkillStatus::Retired => 2,
    }
}

pub fn note_use(db: &Connection, space: Space, id: MemoryId, success: bool) -> Result<()> {
    db.prepare_cached(
        "UPDATE skills SET uses = uses + 1, successes = successes + ? WHERE id = ? AND owner = ?",
    )?
    .execute(params![success, id, space.number])
    .map(drop)
}

fn skill(row: &Row<'_>) -> Result<Skill> {
    Ok(Skill {
        id: row.get(0)?,
        knowhow: row.get::<_, Json<_>>(1)?.0,
        status: match row.get(2)? {
            0 => SkillStatus::Candidate,
            1 => SkillStatus::Active,
            _ => SkillStatus::Retired,
        },
        uses: row.get(3)?,
        successes: row.get(4)?,
        time: row.get::<_, Time>(5)?.0,
    })
}
