//! Undoes the changes of a sleep, and leaves alone whatever has changed since.

use chrono::Utc;
use ghostswarm_protocol::SkillStatus;
use ghostswarm_store::{
    Result, Tx,
    memory::{OwnerIdRange, consolidation_state, decay_periods, facts, items, skills},
};
use serde::Deserialize;
use serde_json::Value;

use super::{reversal::Reversal, rules};
use crate::timeline;

/// Undoes one change that was logged with `Undo::Dream`. The caller must undo a sleep's changes
/// newest first.
pub fn undo(db: &Tx, id_range: OwnerIdRange, how: &Value) -> Result<()> {
    let reversal = Reversal::deserialize(how).map_err(ghostswarm_store::invalid)?;
    let reopen_if = |id, is_as_left: &dyn Fn(&facts::Record) -> bool| {
        let record = facts::get(db, id_range, id)?.filter(is_as_left);
        record.map_or(Ok(()), |record| timeline::reopen(db, id_range, record, Utc::now()))
    };
    match reversal {
        Reversal::RetractFact { id, times } => {
            timeline::retract(db, id_range, id, &times, Utc::now())
        }
        Reversal::UndoFactEnd { id, ended } => reopen_if(id, &|record| {
            record.fact.until == Some(ended) && record.fact.superseded_by.is_none()
        }),
        Reversal::UndoSupersession { id, by } => {
            // If the successor has been replaced since, its replacement contradicts this fact too.
            let is_outdated =
                facts::get(db, id_range, by)?.is_some_and(|by| by.fact.superseded_by.is_some());
            reopen_if(id, &|record| record.fact.superseded_by == Some(by) && !is_outdated)
        }
        Reversal::Unmerge(id) => consolidation_state::set_merged(db, id, false).map(drop),
        Reversal::UndoDecay(until) => decay_periods::undo(db, id_range, until),
        Reversal::RemoveSummary(id) => items::remove(db, id_range, id).map(drop),
        Reversal::RemoveRule { id, status } => match skills::get(db, id_range, id)? {
            // A person has accepted the rule since the sleep, so it stays.
            Some(rule) if rule.status != status && rule.status == SkillStatus::Active => Ok(()),
            _ => items::remove(db, id_range, id).map(drop),
        },
        Reversal::ReactivateRule { id, by } => rules::reinstate(db, id_range, id, by),
    }
}
