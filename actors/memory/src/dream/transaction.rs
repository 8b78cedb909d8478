//! The transaction of one consolidation step, which logs each change in the sleep's report.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Change, ChangeKind, MemoryId, RunId};
use ghostswarm_store as store;
use ghostswarm_store::{Tx, memory::OwnerIdRange, sleeps, sleeps::Undo};
use serde_json::json;

use super::reversal::Reversal;

/// The transaction in which a sleep makes one step's changes.
#[derive(Clone, Copy)]
pub(super) struct SleepTx<'a> {
    pub db: &'a Tx,
    pub id_range: OwnerIdRange,
    pub sleep: &'a RunId,
    pub now: DateTime<Utc>,
}

impl SleepTx<'_> {
    /// Adds a change to the sleep's report, with the record that undoes it. `text` must quote no
    /// memory other than `memory`, because the entry is blanked only when that memory is forgotten.
    pub fn report(
        &self,
        kind: ChangeKind,
        memory: Option<MemoryId>,
        text: &str,
        sources: &[MemoryId],
        reversal: Reversal,
    ) -> store::Result<()> {
        let change = Change { sources: id_strings(sources), ..Change::new(kind, memory, text) };
        sleeps::log(self.db, self.sleep, &change, &Undo::Dream(json!(reversal)))
    }
}

pub(super) fn id_strings(ids: &[MemoryId]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}
