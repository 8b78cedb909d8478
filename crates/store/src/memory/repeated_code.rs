//! Repeated code: code that keeps succeeding, and may be turned into a tool. Its table is named
//! `procedures`. The column `shape` holds its fingerprint, and `fault` holds its last failure.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner, RunId, Script};
use rusqlite::{OptionalExtension, params};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

const SUCCESSES_NEEDED: u32 = 5;
/// Only the code of the last successes is stored, so code that is run once never is.
const SAMPLES: u32 = 2;
/// The most fingerprints kept for an owner. The limit applies separately to those below
/// `SUCCESSES_NEEDED` and to the rest.
const FINGERPRINTS_KEPT: u32 = 200;

/// One successful run of a piece of code. Its `code_fingerprint` is a hash of the code without its
/// literals, or a skill's id.
pub struct Success {
    pub code_fingerprint: String,
    /// The runnable skill that the code belongs to, if any.
    pub skill: Option<MemoryId>,
    pub code: String,
    pub run: RunId,
    pub time: DateTime<Utc>,
}

/// Code that has succeeded often enough to be turned into a tool.
#[derive(Clone, Debug)]
pub struct RepeatedCode {
    pub code_fingerprint: String,
    pub samples: Vec<String>,
    pub sources: Vec<String>,
    /// How many drafts have failed, and why the last did.
    pub tries: u32,
    pub last_failure: Option<String>,
    /// A draft of the tool that has yet to be tested.
    pub draft: Option<Script>,
}

pub fn count(db: &Tx, id_range: OwnerIdRange, success: &Success) -> Result<()> {
    let Success { code_fingerprint, skill, code, run, time } = success;
    let successes: u32 = db
        .prepare_cached(
            "INSERT INTO procedures (owner, shape, skill, successes, used_at, ripe, samples, sources)
             VALUES (?, ?, ?, 1, ?, 0, '[]', '[]')
             ON CONFLICT DO UPDATE SET successes = successes + 1, used_at = excluded.used_at
             RETURNING successes",
        )?
        .query_row(params![id_range.number, code_fingerprint, Id(skill), Time(*time)], |row| row.get(0))?;
    if successes > SUCCESSES_NEEDED {
        return Ok(());
    }
    let (ready, is_sample) =
        (successes == SUCCESSES_NEEDED, successes + SAMPLES > SUCCESSES_NEEDED);
    db.prepare_cached(
        "UPDATE procedures SET ripe = ?3, sources = json_insert(sources, '$[#]', ?4),
             samples = iif(?5 IS NULL, samples, json_insert(samples, '$[#]', ?5))
         WHERE owner = ?1 AND shape = ?2",
    )?
    .execute(params![
        id_range.number,
        code_fingerprint,
        ready,
        Id(run),
        is_sample.then_some(code)
    ])?;
    if successes == 1 || ready {
        db.prepare_cached(
            "DELETE FROM procedures WHERE rowid IN (
                 SELECT rowid FROM procedures WHERE owner = ? AND skill IS NULL AND (successes >= ?) = ?
                 ORDER BY used_at DESC LIMIT -1 OFFSET ?)",
        )?
        .execute(params![id_range.number, SUCCESSES_NEEDED, ready, FINGERPRINTS_KEPT])?;
    }
    Ok(())
}

/// Returns the owners that have repeated code that is ready to become a tool.
pub fn owners(db: &Tx) -> Result<Vec<Owner>> {
    db.prepare_cached(
        "SELECT key, user FROM owners
         WHERE number IN (SELECT owner FROM procedures INDEXED BY procedures_ripe WHERE ripe) AND +key IS NOT NULL",
    )?
    .query_map([], columns::owner)?
    .collect()
}

/// Returns the oldest repeated code that is ready.
pub fn next(db: &Tx, id_range: OwnerIdRange) -> Result<Option<RepeatedCode>> {
    db.prepare_cached("SELECT * FROM procedures WHERE owner = ? AND ripe ORDER BY rowid LIMIT 1")?
        .query_row([id_range.number], |row| {
            Ok(RepeatedCode {
                code_fingerprint: row.get("shape")?,
                samples: row.get::<_, Json<_>>("samples")?.0,
                sources: row.get::<_, Json<_>>("sources")?.0,
                tries: row.get("tries")?,
                last_failure: row.get("fault")?,
                draft: columns::json(row, "draft")?,
            })
        })
        .optional()
}

pub fn is_ready(db: &Tx, id_range: OwnerIdRange, code_fingerprint: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM procedures WHERE owner = ? AND shape = ? AND ripe")?
        .exists(params![id_range.number, code_fingerprint])
}

/// Stores the code's `tries`, `last_failure` and `draft`.
pub fn update(db: &Tx, id_range: OwnerIdRange, repeated: &RepeatedCode) -> Result<()> {
    let RepeatedCode { code_fingerprint, tries, last_failure, draft, .. } = repeated;
    db.prepare_cached(
        "UPDATE procedures SET tries = ?, fault = ?, draft = ? WHERE owner = ? AND shape = ?",
    )?
    .execute(params![
        tries,
        last_failure,
        draft.as_ref().map(Json),
        id_range.number,
        code_fingerprint
    ])
    .map(drop)
}

/// Clears all but the fingerprint and its count, so that the code never becomes ready again.
pub fn close(db: &Tx, id_range: OwnerIdRange, code_fingerprint: &str) -> Result<()> {
    db.prepare_cached(
        "UPDATE procedures SET ripe = 0, samples = '[]', sources = '[]', fault = NULL, draft = NULL
         WHERE owner = ? AND shape = ?",
    )?
    .execute(params![id_range.number, code_fingerprint])
    .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_code_evicts_old_counts_but_no_ready_procedure() {
        let (db, ann) = (crate::in_memory(), Owner::new("team", Some("ann")));
        let id_range = OwnerIdRange::find_or_make(&db, &ann).unwrap();
        let mut clock = (0..).map(|second| DateTime::from_timestamp(second, 0).unwrap());
        let mut succeed = |code_fingerprint: &str, times: u32| {
            for turn in 1..=times {
                let (code, time) = (format!("print({turn})"), clock.next().unwrap());
                let success = Success {
                    code_fingerprint: code_fingerprint.into(),
                    skill: None,
                    code,
                    run: "run".into(),
                    time,
                };
                count(&db, id_range, &success).unwrap();
            }
        };
        succeed("nearly", 4);
        succeed("often", 7);
        (0..FINGERPRINTS_KEPT).for_each(|number| succeed(&number.to_string(), 1));
        succeed("nearly", 1);

        let rows: u32 = db.query_row("SELECT count(*) FROM procedures", [], |r| r.get(0)).unwrap();
        assert_eq!((rows, owners(&db).unwrap()), (FINGERPRINTS_KEPT + 1, vec![ann]));
        assert_eq!(next(&db, id_range).unwrap().unwrap().samples, ["print(4)", "print(5)"]);
        close(&db, id_range, "often").unwrap();
        succeed("often", 5);
        assert_eq!(owners(&db).unwrap(), []);
    }
}
