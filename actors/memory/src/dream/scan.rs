//! The first step of consolidation, which examines each new memory once, without a model. It looks
//! for superseded facts, duplicate episodes and standing corrections.

use ghostswarm_protocol::{MemoryKind, Role};
use ghostswarm_store::{
    Result,
    memory::{consolidation_state, items},
};

use super::{duplicates, rules, supersession, transaction::SleepTx};
use crate::{terms, user_text::own_words};

/// These limits bound how long one commit occupies the store's writer.
const MAX_MEMORIES: u32 = 100;
const MAX_BYTES: usize = 100_000;

/// Examines the next new memories. With `review`, a new rule is a candidate until a person accepts
/// it.
pub fn scan_new(tx: &SleepTx<'_>, review: bool) -> Result<()> {
    let (SleepTx { db, id_range, .. }, mut bytes) = (*tx, 0);
    for id in consolidation_state::unreviewed(db, id_range, MAX_MEMORIES)? {
        let Some(stored) = items::get(db, id_range, id)? else {
            continue;
        };
        let (item, fingerprint) = (&stored.item, duplicates::fingerprint(&stored.item));
        let is_own = item.kind == MemoryKind::Message && item.role == Some(Role::User);
        let said = is_own.then(|| own_words(&item.text)).filter(|said| !terms::is_small_talk(said));
        if item.kind == MemoryKind::Fact {
            supersession::end_superseded(tx, id)?;
        }
        if let Some(fingerprint) = fingerprint {
            duplicates::merge(tx, &stored, fingerprint)?;
        }
        if let Some(said) = &said {
            rules::learn(tx, &stored, said, review)?;
        }
        consolidation_state::set_reviewed(db, id, item.time, fingerprint, said.is_some())?;
        bytes += item.text.len();
        if bytes > MAX_BYTES {
            break;
        }
    }
    Ok(())
}
