//! Splits a long message into chunks, each of which is embedded and recalled as a whole.

use ghostswarm_protocol::MemoryId;
use ghostswarm_store::{
    Result, Tx,
    memory::{
        OwnerIdRange, items,
        items::{Digest, Item, Stored},
    },
};

/// A message up to this length is one memory.
const MAX_UNSPLIT_BYTES: usize = 6000;
/// The size of a chunk, which is as much of a memory as the embedder reads and recall shows.
const CHUNK_BYTES: usize = 1500;
/// A chunk's digest is the start of its message's digest, then these bytes, then the chunk's
/// number. The chunks of a message can therefore be found together, even after an export and an
/// import.
const MARK: [u8; 3] = [0; 3];
const MARK_AT: usize = 10;
const NUMBER_AT: usize = MARK_AT + MARK.len();

/// Splits a text into parts of at most `limit` bytes, if possible after a line, a sentence or a
/// word. No part is so short that it could be mistaken for a message of its own, such as a standing
/// correction.
pub fn cut(mut text: &str, limit: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while text.len() > limit {
        let longest = if text.len() < 2 * limit { limit.min(text.len() * 4 / 7) } else { limit };
        let (from, to) =
            (text.floor_char_boundary(longest * 3 / 4), text.floor_char_boundary(longest));
        let after = |gap: &str| text[from..to].rfind(gap).map(|at| from + at + gap.len());
        let end = ["\n", ". ", "。", "? ", "! ", " "].into_iter().find_map(after).unwrap_or(to);
        let (part, rest) = text.split_at(end);
        parts.push(part);
        text = rest;
    }
    parts.push(text);
    parts
}

/// Returns the texts of the memories that a message is stored as.
pub fn texts(message: &str) -> Vec<&str> {
    let mut texts = cut(
        message,
        if message.len() > MAX_UNSPLIT_BYTES { CHUNK_BYTES } else { MAX_UNSPLIT_BYTES },
    );
    texts.retain(|text| !text.trim().is_empty());
    texts
}

/// Returns the memories that a message is stored as.
pub fn split(mut message: Item) -> Vec<Item> {
    if message.text.len() <= MAX_UNSPLIT_BYTES {
        return vec![message];
    }
    let whole = std::mem::take(&mut message.text);
    let chunk = |(number, text): (u32, &str)| Item {
        digest: message.digest.map(|digest| numbered(digest, number)),
        text: text.to_owned(),
        ..message.clone()
    };
    (0..).zip(texts(&whole)).map(chunk).collect()
}

fn numbered(mut digest: Digest, number: u32) -> Digest {
    digest[MARK_AT..NUMBER_AT].copy_from_slice(&MARK);
    digest[NUMBER_AT..].copy_from_slice(&number.to_be_bytes()[1..]);
    digest
}

pub fn is_chunk(item: &Item) -> bool {
    item.digest.is_some_and(|digest| digest[MARK_AT..NUMBER_AT] == MARK)
}

/// Reassembles the message that a memory belongs to. Returns the ids of all its chunks, and the
/// whole message under the id of the last chunk.
pub fn whole(
    db: &Tx,
    id_range: OwnerIdRange,
    mut memory: Stored,
) -> Result<(Vec<MemoryId>, Stored)> {
    let Some(digest) = memory.item.digest.filter(|_| is_chunk(&memory.item)) else {
        return Ok((vec![memory.id], memory));
    };
    let chunks =
        items::with_digests(db, id_range, numbered(digest, 0)..=numbered(digest, u32::MAX))?;
    let (ids, text): (Vec<_>, String) = chunks.into_iter().unzip();
    (memory.id, memory.item.text) = (ids.last().copied().unwrap_or(memory.id), text);
    Ok((ids, memory))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..Default::default() })]

        #[test]
        fn splitting_loses_nothing_and_leaves_no_tiny_chunk(text in "[a-zé蜂 .\n]{1600,5000}") {
            let parts = cut(&text, CHUNK_BYTES);
            prop_assert_eq!(parts.concat(), text.clone());
            prop_assert!(parts.iter().all(|part| (601..=CHUNK_BYTES).contains(&part.len())));
        }
    }
}
