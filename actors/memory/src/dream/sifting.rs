//! Looking once at each new memory, without a model.

use ghostswarm_protocol::{MemoryKind, Role};
use ghostswarm_store::{
    Result,
    memory::{items, standings},
};

use super::{Dream, duplicates, rules, settling};
use crate::{terms, turn::own_words};

/// These bound how long one commit holds the writer.
const MOST_MEMORIES: u32 = 100;
const MOST_BYTES: usize = 100_000;

/// With `review`, a rule is only a candidate.
pub fn sift(dream: &Dream<'_>, review: bool) -> Result<()> {
    let (Dream { db, space, .. }, mut bytes) = (*dream, 0);
    for id in standings::unsifted(db, space, MOST_MEMORIES)? {
        let Some(stored) = items::get(db, space, id)? else { continue };
        let (item, likeness) = (&stored.item, duplicates::likeness(&stored.item));
        let is_own = item.kind == MemoryKind::Message && item.role == Some(Role::User);
        let said = is_own.then(|| own_words(&item.text)).filter(|said| !terms::is_small_talk(said));
        if item.kind == MemoryKind::Fact {
            settling::settle(dream, id)?;
        }
        if let Some(likeness) = likeness {
            duplicates::merge(dream, &stored, likeness)?;
        }
        if let Some(said) = &said {
            rules::learn(dream, &stored, said, review)?;
        }
        standings::set_sifted(db, id, item.time, likeness, said.is_some())?;
        bytes += item.text.len();
        if bytes > MOST_BYTES {
            break;
        }
    }
    Ok(())
}
