//! The `facts` table.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Contradiction, Fact, MemoryId};
use rusqlite::{OptionalExtension, Row, ToSql, params};

use super::OwnerIdRange;
use crate::{
    Result, Tx, columns,
    columns::{Id, Json, Time},
};

/// A fact, with the data that determines its position in its timeline.
#[derive(Clone, Debug)]
pub struct Record {
    pub fact: Fact,
    pub topic: String,
    pub value: String,
    /// The later times at which the fact was stated again, in order.
    pub restated: Vec<DateTime<Utc>>,
    pub noticed: Option<DateTime<Utc>>,
}

impl Record {
    pub fn line(&self, id_range: OwnerIdRange) -> FactTimeline<'_> {
        FactTimeline { id_range, topic: &self.topic, value: self.fact.many.then_some(&self.value) }
    }

    /// Whether both facts are on the same timeline, so that one could succeed the other.
    pub fn shares_timeline_with(&self, other: &Self) -> bool {
        (&self.topic, self.fact.many) == (&other.topic, other.fact.many)
            && (!self.fact.many || self.value == other.value)
    }
}

/// Inserts or updates a fact. Its row in `memories` must exist.
pub fn save(
    db: &Tx,
    id_range: OwnerIdRange,
    Record { fact, topic, value, restated, noticed }: &Record,
) -> Result<()> {
    db.prepare_cached(
        "INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        Id(fact.id),
        id_range.number,
        id_range.next_revision(db)?,
        fact.subject,
        fact.predicate,
        fact.object,
        topic,
        value,
        fact.many,
        Time(fact.time),
        fact.until.map(Time),
        Id(fact.superseded_by),
        noticed.map(Time),
        Json(restated),
        Id(fact.source),
        fact.uses,
    ])
    .map(drop)
}

/// Selects facts by `filter`, whose first parameter is the owner, followed by `parameters`.
fn select(
    db: &Tx,
    id_range: OwnerIdRange,
    filter: &str,
    parameters: &[&dyn ToSql],
) -> Result<Vec<Record>> {
    db.prepare_cached(&format!("SELECT * FROM facts WHERE {filter}"))?
        .query_map(&[&[&id_range.number as &dyn ToSql], parameters].concat()[..], record)?
        .collect()
}

pub fn get(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Record>> {
    Ok(select(db, id_range, "owner = ? AND id = ?", &[&Id(id)])?.pop())
}

/// A timeline: facts that succeed each other. It covers a whole topic that has one value at a time,
/// or one `value` of a topic that has many.
#[derive(Clone, Copy)]
pub struct FactTimeline<'a> {
    pub id_range: OwnerIdRange,
    pub topic: &'a str,
    pub value: Option<&'a str>,
}

impl FactTimeline<'_> {
    /// Returns the last fact that begins at or before `time`. Among facts that begin at `time`,
    /// only those with a lower id count.
    pub fn before(self, db: &Tx, time: DateTime<Utc>, id: MemoryId) -> Result<Option<Record>> {
        self.one(
            db,
            "since <= ?4 AND (since < ?4 OR id < ?5) ORDER BY since DESC, id DESC",
            time,
            id,
        )
    }

    pub fn after(self, db: &Tx, time: DateTime<Utc>, id: MemoryId) -> Result<Option<Record>> {
        self.one(db, "since >= ?4 AND (since > ?4 OR id > ?5) ORDER BY since, id", time, id)
    }

    fn one(
        self,
        db: &Tx,
        order: &str,
        time: DateTime<Utc>,
        id: MemoryId,
    ) -> Result<Option<Record>> {
        let line =
            if self.value.is_some() { "value = ?3 AND +many" } else { "many = 0 AND ?3 IS NULL" };
        let filter = format!("owner = ?1 AND topic = ?2 AND {line} AND {order} LIMIT 1");
        Ok(select(db, self.id_range, &filter, &[&self.topic, &self.value, &Time(time), &Id(id)])?
            .pop())
    }
}

/// Returns whether a topic has had several objects at once, or `None` if the topic is unknown.
pub fn has_many(db: &Tx, id_range: OwnerIdRange, topic: &str) -> Result<Option<bool>> {
    db.prepare_cached("SELECT max(many) FROM facts WHERE owner = ? AND topic = ?")?
        .query_row(params![id_range.number, topic], |row| row.get(0))
}

/// Lists facts, oldest first. With `standing_at`, facts that have ended by then are left out.
pub fn list(
    db: &Tx,
    id_range: OwnerIdRange,
    standing_at: Option<DateTime<Utc>>,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Record>> {
    let filter =
        "+owner = ? AND id > ? AND id <= ? AND coalesce(until > ?, TRUE) ORDER BY id LIMIT ?";
    select(
        db,
        id_range,
        filter,
        &[
            &Id(after.max(id_range.lower_bound())),
            &Id(id_range.last()),
            &standing_at.map(Time),
            &limit,
        ],
    )
}

/// Lists facts, newest first.
pub fn newest(db: &Tx, id_range: OwnerIdRange, limit: u32) -> Result<Vec<Record>> {
    select(
        db,
        id_range,
        "+owner = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
        &[&Id(id_range.lower_bound()), &Id(id_range.last()), &limit],
    )
}

/// Lists the facts that have ended by `now`, the most recently ended first.
pub fn ended(
    db: &Tx,
    id_range: OwnerIdRange,
    now: DateTime<Utc>,
    limit: u32,
) -> Result<Vec<Record>> {
    select(
        db,
        id_range,
        "owner = ? AND until <= ? ORDER BY until DESC LIMIT ?",
        &[&Time(now), &limit],
    )
}

pub fn from_message(db: &Tx, id_range: OwnerIdRange, message: MemoryId) -> Result<Vec<Record>> {
    select(db, id_range, "+owner = ? AND source = ?", &[&Id(message)])
}

pub fn superseded_by(db: &Tx, id_range: OwnerIdRange, successor: MemoryId) -> Result<Vec<Record>> {
    select(db, id_range, "+owner = ? AND successor = ?", &[&Id(successor)])
}

/// Lists the facts whose successor is on another timeline, oldest first.
pub fn superseded_across_timelines(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Record>> {
    let filter = "+owner = ? AND id > ? AND id <= ? AND EXISTS (
                      SELECT 1 FROM facts next WHERE next.id = facts.successor AND (next.topic != facts.topic
                      OR next.many != facts.many OR (facts.many AND next.value != facts.value))
                  ) ORDER BY id LIMIT ?";
    select(
        db,
        id_range,
        filter,
        &[&Id(after.max(id_range.lower_bound())), &Id(id_range.last()), &limit],
    )
}

/// Returns the last fact with this topic and value that begins at or before `time`.
pub fn last_begun(
    db: &Tx,
    id_range: OwnerIdRange,
    topic: &str,
    value: &str,
    time: DateTime<Utc>,
) -> Result<Option<Record>> {
    let filter =
        "owner = ? AND topic = ? AND value = ? AND since <= ? ORDER BY since DESC, id DESC LIMIT 1";
    Ok(select(db, id_range, filter, &[&topic, &value, &Time(time)])?.pop())
}

/// Lists the facts without an end that have one of these topics, and one of the values if any are
/// given.
pub fn open(
    db: &Tx,
    id_range: OwnerIdRange,
    topics: &[String],
    values: Option<&[String]>,
    limit: u32,
) -> Result<Vec<Record>> {
    let among =
        |column, parameter| format!("{column} IN (SELECT value FROM json_each({parameter}))");
    let of_value = if values.is_some() { among("value", "?3") } else { "TRUE".into() };
    let query = format!(
        "SELECT * FROM facts INDEXED BY facts_open WHERE owner = ?1 AND until IS NULL AND {} AND {of_value} LIMIT ?4",
        among("topic", "?2")
    );
    db.prepare_cached(&query)?
        .query_map(params![id_range.number, Json(topics), Json(values), limit], record)?
        .collect()
}

pub fn contradictions(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
    limit: u32,
) -> Result<Vec<Contradiction>> {
    let filter = "+owner = ? AND id > ? AND id <= ? AND noticed IS NOT NULL ORDER BY id LIMIT ?";
    let mut log = Vec::new();
    for Record { fact: old, noticed, .. } in select(
        db,
        id_range,
        filter,
        &[&Id(after.max(id_range.lower_bound())), &Id(id_range.last()), &limit],
    )? {
        let new = old.superseded_by.map(|id| get(db, id_range, id)).transpose()?.flatten();
        log.extend(new.zip(noticed).map(|(new, noticed_at)| Contradiction {
            old,
            new: new.fact,
            noticed_at,
        }));
    }
    Ok(log)
}

pub fn note_use(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<()> {
    db.prepare_cached("UPDATE facts SET uses = uses + 1 WHERE id = ? AND owner = ?")?
        .execute(params![Id(id), id_range.number])
        .map(drop)
}

pub fn raise_uses(db: &Tx, id_range: OwnerIdRange, id: MemoryId, least: u32) -> Result<()> {
    db.prepare_cached("UPDATE facts SET uses = max(uses, ?) WHERE id = ? AND owner = ?")?
        .execute(params![least, Id(id), id_range.number])
        .map(drop)
}

/// Records that a fact was deleted, which makes caches reload all facts.
pub fn note_erasure(db: &Tx, id_range: OwnerIdRange) -> Result<()> {
    db.prepare_cached(
        "UPDATE owners SET revision = revision + 1, facts_erased = revision + 1 WHERE number = ?",
    )?
    .execute([id_range.number])
    .map(drop)
}

/// The changes that a cache needs to catch up from an earlier revision.
pub struct Changes {
    /// Whether the cache must first drop all that it holds.
    pub must_reload: bool,
    pub facts: Vec<Record>,
    pub revision: i64,
}

pub fn changes(db: &Tx, id_range: OwnerIdRange, revision: i64) -> Result<Changes> {
    let (latest, erased): (i64, i64) = db
        .prepare_cached("SELECT revision, facts_erased FROM owners WHERE number = ?")?
        .query_row([id_range.number], |row| row.try_into())
        .optional()?
        .unwrap_or((i64::MAX, i64::MAX));
    let must_reload = erased > revision;
    let facts = select(
        db,
        id_range,
        "owner = ? AND revision > ? ORDER BY revision",
        &[&if must_reload { 0 } else { revision }],
    )?;
    Ok(Changes { must_reload, facts, revision: latest })
}

fn record(row: &Row<'_>) -> Result<Record> {
    let time =
        |column| Ok::<_, rusqlite::Error>(row.get::<_, Option<Time>>(column)?.map(|time| time.0));
    let fact = Fact {
        id: columns::id(row, 0)?,
        subject: row.get(3)?,
        predicate: row.get(4)?,
        object: row.get(5)?,
        many: row.get(8)?,
        time: row.get::<_, Time>(9)?.0,
        until: time(10)?,
        superseded_by: columns::id(row, 11)?,
        source: columns::id(row, 14)?,
        uses: row.get(15)?,
    };
    Ok(Record {
        fact,
        topic: row.get(6)?,
        value: row.get(7)?,
        noticed: time(12)?,
        restated: row.get::<_, Json<_>>(13)?.0,
    })
}
