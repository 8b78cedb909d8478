//! Letting episodes that nobody has needed for long fall a little in rank.

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{ChangeKind, MemoryId, Tier};
use ghostswarm_store::{
    Result, Tx,
    memory::{Space, fadings, fadings::Fading, standings},
};

use super::{Dream, Reversal, comes_of_age, start_of_day};

const UNUSED_FOR: TimeDelta = TimeDelta::days(90);
/// The share of its score that a faded episode keeps. It costs the first a place or two.
const FADED: f64 = 0.8;
const MOST_REPORTED: u32 = 100;

pub(super) fn due(db: &Tx, space: Space) -> Result<Option<DateTime<Utc>>> {
    let next = standings::touched_since(db, space, fadings::reached(db, space)?, 1)?.pop();
    Ok(next.map(|(touched, _)| comes_of_age(touched, UNUSED_FOR)))
}

pub(super) fn fade(dream: &Dream<'_>) -> Result<()> {
    let Dream { db, space, now, .. } = *dream;
    let (since, until) = (fadings::reached(db, space)?, start_of_day(now) - UNUSED_FOR);
    let unused: Vec<_> = standings::touched_since(db, space, since, MOST_REPORTED)?
        .into_iter()
        .filter_map(|(touched, id)| (touched < until).then_some(id))
        .collect();
    if unused.is_empty() {
        return Ok(());
    }
    fadings::add(db, space, Fading { since, until })?;
    let text = format!("Episodes that were last said or recalled before {}", until.date_naive());
    dream.report(ChangeKind::Faded, None, &text, &unused, Reversal::Unfade(until))
}

/// A ranking, with what has faded moved down.
pub fn faded(
    db: &Tx,
    space: Space,
    mut ranked: Vec<(MemoryId, f64, Tier)>,
) -> Result<Vec<(MemoryId, f64, Tier)>> {
    if fadings::reached(db, space)?.is_some() {
        for (id, score, _) in &mut ranked {
            if fadings::has_faded(db, space, *id)? {
                *score *= FADED;
            }
        }
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    }
    Ok(ranked)
}
