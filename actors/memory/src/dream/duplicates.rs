//! Merges duplicate episodes. Recall returns the newest in place of the others, which stay stored.

use ghostswarm_protocol::{ChangeKind, MemoryKind, excerpt};
use ghostswarm_store::{
    Result,
    memory::{
        consolidation_state,
        items::{Digest, Item, Stored},
    },
};

use super::{reversal::Reversal, transaction::SleepTx};
use crate::{digest::digest, terms, timeline::value_of};

/// A shorter text, such as "Tuesday", means something different in each conversation.
const MIN_TERMS: usize = 2;

/// Returns a digest that is equal for episodes of one speaker that differ only in case, accents,
/// spacing and final punctuation. A looser match could hide the one word that matters.
pub fn fingerprint(item: &Item) -> Option<Digest> {
    let is_episode = matches!(item.kind, MemoryKind::Message | MemoryKind::Step);
    (is_episode && terms::terms(&excerpt(&item.text, 200)).len() >= MIN_TERMS).then(|| {
        let text = value_of(&item.text);
        let words: Vec<_> =
            text.split(' ').map(|word| word.trim_end_matches(['.', ',', '!', '。'])).collect();
        digest([ghostswarm_protocol::to_json(&(item.kind, item.role, &item.name)), words.join(" ")])
    })
}

pub fn merge(
    tx: &SleepTx<'_>,
    Stored { id, item, .. }: &Stored,
    fingerprint: Digest,
) -> Result<()> {
    let other = consolidation_state::newest_duplicate(tx.db, tx.id_range, fingerprint)?;
    let Some(other) = other.filter(|(_, other)| other != id) else {
        return Ok(());
    };
    let ((_, older), (_, newer)) = (other.min((item.time, *id)), other.max((item.time, *id)));
    if consolidation_state::set_merged(tx.db, older, true)? {
        let reversal = Reversal::Unmerge(older);
        tx.report(ChangeKind::Merged, Some(older), &item.text, &[older, newer], reversal)?;
    }
    Ok(())
}
