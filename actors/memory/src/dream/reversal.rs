//! The stored record of how to undo one change of a sleep. It holds only ids and times, so undoing
//! cannot bring back text that has been forgotten.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, SkillStatus};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reversal {
    /// Withdraws the statements that a fact held at these times.
    Retract { id: MemoryId, times: Vec<DateTime<Utc>> },
    /// Withdraws the statement that a fact ended.
    Resume { id: MemoryId, ended: DateTime<Utc> },
    /// Reopens a fact that the fact `by` superseded.
    Reopen { id: MemoryId, by: MemoryId },
    /// Shows an episode again that was merged into a duplicate.
    Unmerge(MemoryId),
    /// Withdraws the decay that reaches up to this time.
    #[serde(rename = "unfade")]
    UndoDecay(DateTime<Utc>),
    /// Removes a summary.
    Remove(MemoryId),
    /// Removes a rule that was learned with this status.
    Unlearn { id: MemoryId, status: SkillStatus },
    /// Reactivates a rule that the rule `by` retired.
    Reinstate { id: MemoryId, by: MemoryId },
}
