//! Ending a fact that a later one repeats or contradicts in other words. Those in the same words
//! were put in order when they were stated.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{ChangeKind, MemoryId};
use ghostswarm_store::{
    Result,
    memory::{facts, facts::Record},
};

use super::{
    Dream, Reversal,
    kinship::{FactRelation, Meaning},
};

const MOST_KIN: u32 = 50;

pub fn settle(dream: &Dream<'_>, id: MemoryId) -> Result<()> {
    let Dream { db, space, .. } = *dream;
    let open = facts::get(db, space, id)?.filter(|record| record.fact.until.is_none());
    let Some(record) = open else { return Ok(()) };
    let meaning = Meaning::of(&record);
    let values = (!meaning.is_exclusive).then(|| meaning.values());
    let mut kin = facts::open(db, space, &meaning.topics(), values.as_deref(), MOST_KIN)?;
    kin.retain(|other| meaning.kinship(&Meaning::of(other)).is_some());
    kin.sort_by_key(|record| (last_said(record), record.fact.id));
    for (at, older) in kin.iter().enumerate() {
        let related = |newer| Some((newer, Meaning::of(older).kinship(&Meaning::of(newer))?));
        if let Some((newer, kinship)) = kin[at + 1..].iter().find_map(related) {
            end(dream, older.clone(), newer, kinship)?;
        }
    }
    Ok(())
}

fn last_said(record: &Record) -> DateTime<Utc> {
    record.restated.last().copied().unwrap_or(record.fact.time)
}

fn end(dream: &Dream<'_>, mut older: Record, newer: &Record, kinship: FactRelation) -> Result<()> {
    let mut sayings = [&newer.fact.time].into_iter().chain(&newer.restated).copied();
    let (id, by, is_opposed) = (older.fact.id, newer.fact.id, kinship == FactRelation::Opposed);
    older.fact.until = sayings.find(|said| *said >= last_said(&older));
    (older.fact.superseded_by, older.noticed) = (Some(by), is_opposed.then_some(dream.now));
    facts::save(dream.db, dream.space, &older)?;

    let kind = if is_opposed { ChangeKind::Settled } else { ChangeKind::Merged };
    let sources: Vec<_> =
        [id, by].into_iter().chain(older.fact.source).chain(newer.fact.source).collect();
    dream.report(kind, Some(id), &older.fact.sentence(), &sources, Reversal::Reopen { id, by })
}
