//! Decay, which lowers the rank of episodes that have not been said or recalled for a long time.

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{ChangeKind, MemoryId, Tier};
use ghostswarm_store::{
    Result, Tx,
    memory::{OwnerIdRange, consolidation_state, decay_periods, decay_periods::DecayPeriod},
};

use super::{reversal::Reversal, transaction::SleepTx};
use crate::dates::{reaches_age, start_of_day};

const UNUSED_FOR: TimeDelta = TimeDelta::days(90);
/// The share of its score that a decayed episode keeps. The top result drops by a place or two.
const DECAY_FACTOR: f64 = 0.8;
const MAX_REPORTED: u32 = 100;

/// Returns when the next episode becomes old enough to decay.
pub(super) fn due(db: &Tx, id_range: OwnerIdRange) -> Result<Option<DateTime<Utc>>> {
    let next = consolidation_state::touched_since(
        db,
        id_range,
        decay_periods::latest_end(db, id_range)?,
        1,
    )?
    .pop();
    Ok(next.map(|(touched, _)| reaches_age(touched, UNUSED_FOR)))
}

pub(super) fn record_decay(tx: &SleepTx<'_>) -> Result<()> {
    let SleepTx { db, id_range, now, .. } = *tx;
    let (since, until) = (decay_periods::latest_end(db, id_range)?, start_of_day(now) - UNUSED_FOR);
    let unused: Vec<_> = consolidation_state::touched_since(db, id_range, since, MAX_REPORTED)?
        .into_iter()
        .filter_map(|(touched, id)| (touched < until).then_some(id))
        .collect();
    if unused.is_empty() {
        return Ok(());
    }
    decay_periods::add(db, id_range, DecayPeriod { since, until })?;
    let text = format!("Episodes that were last said or recalled before {}", until.date_naive());
    tx.report(ChangeKind::Faded, None, &text, &unused, Reversal::UndoDecay(until))
}

/// Lowers the scores of the decayed episodes in a ranking, and sorts it again.
pub fn apply_to_ranking(
    db: &Tx,
    id_range: OwnerIdRange,
    mut ranked: Vec<(MemoryId, f64, Tier)>,
) -> Result<Vec<(MemoryId, f64, Tier)>> {
    if decay_periods::latest_end(db, id_range)?.is_some() {
        for (id, score, _) in &mut ranked {
            if decay_periods::has_decayed(db, id_range, *id)? {
                *score *= DECAY_FACTOR;
            }
        }
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    }
    Ok(ranked)
}
