//! Ends a fact that a later fact repeats or contradicts in different words. Facts with the same
//! wording were already ordered by `timeline` when they were stated.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{ChangeKind, MemoryId};
use ghostswarm_store::{
    Result,
    memory::{facts, facts::Record},
};

use super::{
    fact_relation::{FactRelation, NormalisedFact},
    reversal::Reversal,
    transaction::SleepTx,
};

const MAX_RELATED: u32 = 50;

/// Compares a fact with its related facts, and ends each one that a newer one supersedes.
pub fn end_superseded(tx: &SleepTx<'_>, id: MemoryId) -> Result<()> {
    let SleepTx { db, id_range, .. } = *tx;
    let open = facts::get(db, id_range, id)?.filter(|record| record.fact.until.is_none());
    let Some(record) = open else { return Ok(()) };
    let normalised = NormalisedFact::of(&record);
    let values = (!normalised.is_exclusive).then(|| normalised.values());
    let mut related_facts =
        facts::open(db, id_range, &normalised.topics(), values.as_deref(), MAX_RELATED)?;
    related_facts.retain(|other| normalised.relation_to(&NormalisedFact::of(other)).is_some());
    related_facts.sort_by_key(|record| (last_stated(record), record.fact.id));
    for (at, older) in related_facts.iter().enumerate() {
        let related = |newer| {
            Some((newer, NormalisedFact::of(older).relation_to(&NormalisedFact::of(newer))?))
        };
        if let Some((newer, relation)) = related_facts[at + 1..].iter().find_map(related) {
            end(tx, older.clone(), newer, relation)?;
        }
    }
    Ok(())
}

fn last_stated(record: &Record) -> DateTime<Utc> {
    record.restated.last().copied().unwrap_or(record.fact.time)
}

fn end(tx: &SleepTx<'_>, mut older: Record, newer: &Record, relation: FactRelation) -> Result<()> {
    let mut stated_times = [&newer.fact.time].into_iter().chain(&newer.restated).copied();
    let (id, by, contradicts) =
        (older.fact.id, newer.fact.id, relation == FactRelation::Contradictory);
    older.fact.until = stated_times.find(|said| *said >= last_stated(&older));
    (older.fact.superseded_by, older.noticed) = (Some(by), contradicts.then_some(tx.now));
    facts::save(tx.db, tx.id_range, &older)?;

    let kind = if contradicts { ChangeKind::Settled } else { ChangeKind::Merged };
    let sources: Vec<_> =
        [id, by].into_iter().chain(older.fact.source).chain(newer.fact.source).collect();
    tx.report(
        kind,
        Some(id),
        &older.fact.sentence(),
        &sources,
        Reversal::UndoSupersession { id, by },
    )
}
