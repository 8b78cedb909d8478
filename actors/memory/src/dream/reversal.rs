//! Taking a change back. It is told by ids and times alone, so it cannot bring back what has been
//! forgotten, and it leaves alone what has changed since.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, SkillStatus};
use ghostswarm_store::{
    Error, Result, Tx,
    memory::{Space, facts, fadings, items, skills, standings},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rules;
use crate::timeline;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reversal {
    /// A fact was said to hold at these times.
    Retract {
        id: MemoryId,
        times: Vec<DateTime<Utc>>,
    },
    /// A fact was said to have ended.
    Resume {
        id: MemoryId,
        ended: DateTime<Utc>,
    },
    /// A fact was ended by another.
    Reopen {
        id: MemoryId,
        by: MemoryId,
    },
    Unmerge(MemoryId),
    /// The end of a fading.
    Unfade(DateTime<Utc>),
    /// A summary.
    Remove(MemoryId),
    /// A rule, and the status that it was given.
    Unlearn {
        id: MemoryId,
        status: SkillStatus,
    },
    /// A rule was retired by another.
    Reinstate {
        id: MemoryId,
        by: MemoryId,
    },
}

/// Takes back one change that was logged with `Undo::Dream`. A sleep's changes come newest first.
pub fn undo(db: &Tx, space: Space, how: &Value) -> Result<()> {
    let reversal =
        Reversal::deserialize(how).map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
    let reopen_if = |id, is_as_left: &dyn Fn(&facts::Record) -> bool| {
        let record = facts::get(db, space, id)?.filter(is_as_left);
        record.map_or(Ok(()), |record| timeline::reopen(db, space, record, Utc::now()))
    };
    match reversal {
        Reversal::Retract { id, times } => timeline::retract(db, space, id, &times, Utc::now()),
        Reversal::Resume { id, ended } => reopen_if(id, &|record| {
            record.fact.until == Some(ended) && record.fact.superseded_by.is_none()
        }),
        Reversal::Reopen { id, by } => {
            // What has replaced its successor since contradicts it too.
            let is_outdated =
                facts::get(db, space, by)?.is_some_and(|by| by.fact.superseded_by.is_some());
            reopen_if(id, &|record| record.fact.superseded_by == Some(by) && !is_outdated)
        }
        Reversal::Unmerge(id) => standings::set_merged(db, id, false).map(drop),
        Reversal::Unfade(until) => fadings::take_back(db, space, until),
        Reversal::Remove(id) => items::remove(db, space, id).map(drop),
        Reversal::Unlearn { id, status } => match skills::get(db, space, id)? {
            // A person has accepted it since.
            Some(rule) if rule.status != status && rule.status == SkillStatus::Active => Ok(()),
            _ => items::remove(db, space, id).map(drop),
        },
        Reversal::Reinstate { id, by } => rules::reinstate(db, space, id, by),
    }
}
