//! Merging episodes that say the same. The newest stands for the others, which stay.

use ghostswarm_protocol::{ChangeKind, MemoryKind, excerpt};
use ghostswarm_store::{
    Result,
    memory::{
        items::{Digest, Item, Stored},
        standings,
    },
};

use super::{Dream, Reversal};
use crate::{terms, tier::digest, timeline::value_of};

/// What is shorter, like "Tuesday", means something else in each conversation.
const FEWEST_TERMS: usize = 2;

/// The same for episodes of one speaker that differ only in case, accents, spacing and stops. A
/// looser match could hide the one word that matters.
pub fn likeness(item: &Item) -> Option<Digest> {
    let is_episode = matches!(item.kind, MemoryKind::Message | MemoryKind::Step);
    (is_episode && terms::terms(&excerpt(&item.text, 200)).len() >= FEWEST_TERMS).then(|| {
        let text = value_of(&item.text);
        let words: Vec<_> =
            text.split(' ').map(|word| word.trim_end_matches(['.', ',', '!', '。'])).collect();
        digest([ghostswarm_protocol::to_json(&(item.kind, item.role, &item.name)), words.join(" ")])
    })
}

pub fn merge(dream: &Dream<'_>, Stored { id, item, .. }: &Stored, likeness: Digest) -> Result<()> {
    let other = standings::newest_alike(dream.db, dream.space, likeness)?;
    let Some(other) = other.filter(|(_, other)| other != id) else { return Ok(()) };
    let ((_, older), (_, newer)) = (other.min((item.time, *id)), other.max((item.time, *id)));
    if standings::set_merged(dream.db, older, true)? {
        let reversal = Reversal::Unmerge(older);
        dream.report(ChangeKind::Merged, Some(older), &item.text, &[older, newer], reversal)?;
    }
    Ok(())
}
