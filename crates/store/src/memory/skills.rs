//! The `skills` and `proven_tools` tables.

use ghostswarm_protocol::{MemoryId, Skill, SkillStatus};
use rusqlite::{OptionalExtension, Row, params};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

const SELECT: &str =
    "SELECT id, body, accepted, uses, successes, time,
    (SELECT json_group_array(source) FROM origins WHERE memory = id) FROM skills JOIN memories USING (id)";
/// The skills of the owner `?1` whose names start with `?2`.
const PREFIXED: &str = "owner = ?1 AND skills.name > ?2 AND skills.name < ?2 || char(127)";

/// Adds a skill whose row in `memories` exists. `name` distinguishes it from the owner's other
/// skills.
pub fn add(db: &Tx, id_range: OwnerIdRange, name: &str, skill: &Skill) -> Result<()> {
    db.prepare_cached("INSERT INTO skills VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            Id(skill.id),
            id_range.number,
            name,
            column(skill.status),
            skill.uses,
            skill.successes,
            Json(&skill.skill_content)
        ])
        .map(drop)
}

pub fn get(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Skill>> {
    db.prepare_cached(&format!("{SELECT} WHERE id = ? AND owner = ?"))?
        .query_row(params![Id(id), id_range.number], skill)
        .optional()
}

pub fn named(
    db: &Tx,
    id_range: OwnerIdRange,
    name: &str,
    status: SkillStatus,
) -> Result<Option<Skill>> {
    db.prepare_cached(&format!("{SELECT} WHERE owner = ? AND skills.name = ? AND accepted = ?"))?
        .query_row(params![id_range.number, name, column(status)], skill)
        .optional()
}

/// Lists skills, oldest first.
pub fn list(db: &Tx, id_range: OwnerIdRange, after: MemoryId, limit: u32) -> Result<Vec<Skill>> {
    db.prepare_cached(&format!(
        "{SELECT} WHERE skills.id > ? AND skills.id <= ? ORDER BY skills.id LIMIT ?"
    ))?
    .query_map(params![Id(after.max(id_range.lower_bound())), Id(id_range.last()), limit], skill)?
    .collect()
}

/// Lists the active skills whose names start with `prefix`, sorted by name.
pub fn active(db: &Tx, id_range: OwnerIdRange, prefix: &str, limit: u32) -> Result<Vec<Skill>> {
    db.prepare_cached(&format!(
        "{SELECT} WHERE {PREFIXED} AND accepted = ?3 ORDER BY skills.name LIMIT ?4"
    ))?
    .query_map(params![id_range.number, prefix, column(SkillStatus::Active), limit], skill)?
    .collect()
}

/// How many names start with `prefix`, besides `name`.
pub fn others(db: &Tx, id_range: OwnerIdRange, prefix: &str, name: &str) -> Result<u32> {
    db.prepare_cached(&format!(
        "SELECT count(DISTINCT name) FROM skills WHERE {PREFIXED} AND name != ?3"
    ))?
    .query_row(params![id_range.number, prefix, name], |row| row.get(0))
}

/// Changes a skill's status. The owner must have no other skill with that name and status.
pub fn set_status(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    status: SkillStatus,
) -> Result<()> {
    db.prepare_cached("UPDATE skills SET accepted = ? WHERE id = ? AND owner = ?")?
        .execute(params![column(status), Id(id), id_range.number])
        .map(drop)
}

fn column(status: SkillStatus) -> u8 {
    match status {
        SkillStatus::Candidate => 0,
        SkillStatus::Active => 1,
        SkillStatus::Retired => 2,
    }
}

pub fn note_use(db: &Tx, id_range: OwnerIdRange, id: MemoryId, success: bool) -> Result<()> {
    db.prepare_cached(
        "UPDATE skills SET uses = uses + 1, successes = successes + ? WHERE id = ? AND owner = ?",
    )?
    .execute(params![success, Id(id), id_range.number])
    .map(drop)
}

/// Notes that a tool's test has passed, unless the tool is gone.
pub fn mark_test_passed(db: &Tx, tool: MemoryId) -> Result<()> {
    db.prepare_cached("REPLACE INTO proven_tools (id) SELECT id FROM skills WHERE id = ?")?
        .execute([Id(tool)])
        .map(drop)
}

pub fn disprove(db: &Tx, tool: MemoryId) -> Result<()> {
    db.prepare_cached("DELETE FROM proven_tools WHERE id = ?")?.execute([Id(tool)]).map(drop)
}

/// Returns whether a tool's test has passed, or `None` unless the tool is active.
pub fn is_proven(db: &Tx, id_range: OwnerIdRange, tool: MemoryId) -> Result<Option<bool>> {
    db.prepare_cached(
        "SELECT id IN (SELECT id FROM proven_tools) FROM skills WHERE id = ? AND owner = ? AND accepted = ?",
    )?
    .query_row(params![Id(tool), id_range.number, column(SkillStatus::Active)], |row| row.get(0))
    .optional()
}

/// Records the outcome of a call to a tested tool, and returns its number of consecutive failures.
pub fn record_outcome(db: &Tx, tool: MemoryId, success: bool) -> Result<u32> {
    db.prepare_cached(
        "UPDATE proven_tools SET failures_in_a_row = iif(?, 0, failures_in_a_row + 1) WHERE id = ?
         RETURNING failures_in_a_row",
    )?
    .query_row(params![success, Id(tool)], |row| row.get(0))
    .optional()
    .map(Option::unwrap_or_default)
}

fn skill(row: &Row<'_>) -> Result<Skill> {
    Ok(Skill {
        id: columns::id(row, 0)?,
        skill_content: row.get::<_, Json<_>>(1)?.0,
        status: match row.get(2)? {
            0 => SkillStatus::Candidate,
            1 => SkillStatus::Active,
            _ => SkillStatus::Retired,
        },
        uses: row.get(3)?,
        successes: row.get(4)?,
        time: row.get::<_, Time>(5)?.0,
        sources: row.get::<_, Json<_>>(6)?.0,
    })
}
