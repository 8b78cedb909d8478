//! The stored record of how to undo one change of a sleep. It holds only ids and times, so undoing
//! cannot bring back text that has been forgotten.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, SkillStatus};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reversal {
    /// The sleep recorded that the fact was stated at `times`. Undoing removes those statements.
    #[serde(rename = "retract")]
    RetractFact { id: MemoryId, times: Vec<DateTime<Utc>> },
    /// The sleep ended the fact at `ended`, with no successor. Undoing makes the fact current
    /// again, unless its end has changed since.
    #[serde(rename = "resume")]
    UndoFactEnd { id: MemoryId, ended: DateTime<Utc> },
    /// The sleep superseded the fact with the fact `by`. Undoing makes the fact current again,
    /// unless `by` has itself been superseded since.
    #[serde(rename = "reopen")]
    UndoSupersession { id: MemoryId, by: MemoryId },
    /// The sleep hid the episode as a duplicate of another. Undoing lets recall find it again.
    Unmerge(MemoryId),
    /// The sleep lowered the rank of the episodes last used in the period that ends at this time.
    /// Undoing restores their rank.
    #[serde(rename = "unfade")]
    UndoDecay(DateTime<Utc>),
    /// The sleep wrote this summary. Undoing removes it.
    #[serde(rename = "remove")]
    RemoveSummary(MemoryId),
    /// The sleep added the rule with `status`. Undoing removes it, unless a person has accepted it
    /// since.
    #[serde(rename = "unlearn")]
    RemoveRule { id: MemoryId, status: SkillStatus },
    /// The sleep retired the rule in favour of the rule `by`. Undoing reactivates it.
    #[serde(rename = "reinstate")]
    ReactivateRule { id: MemoryId, by: MemoryId },
}
