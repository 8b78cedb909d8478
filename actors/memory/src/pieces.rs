//! Cutting a long message into pieces, each of which is embedded and recalled whole.

use ghostswarm_protocol::MemoryId;
use ghostswarm_store::{
    Result, Tx,
    memory::{
        Space, items,
        items::{Digest, Item, Stored},
    },
};

/// A message up to this length is one memory.
const LONGEST_WHOLE: usize = 6000;
/// The embedder reads this much of a memory, and recall shows this much.
const PIECE_BYTES: usize = 1500;
/// The digest of a piece is the start of its message's, then these bytes, and then its number. So
/// the pieces of a message can be found together, also after an export and an import.
const MARK: [u8; 3] = [0; 3];
const MARK_AT: usize = 10;
const NUMBER_AT: usize = MARK_AT + MARK.len();

/// Cuts a text into parts of at most `most` bytes, if possible after a line, a sentence or a word.
/// No part is so short that it could pass for a message of its own, such as a standing order.
pub fn cut(mut text: &str, most: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while text.len() > most {
        let longest = if text.len() < 2 * most { most.min(text.len() * 4 / 7) } else { most };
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

/// The texts of the memories that a message is stored as.
pub fn texts(message: &str) -> Vec<&str> {
    let mut texts =
        cut(message, if message.len() > LONGEST_WHOLE { PIECE_BYTES } else { LONGEST_WHOLE });
    texts.retain(|text| !text.trim().is_empty());
    texts
}

/// The memories that a message is stored as.
pub fn split(mut message: Item) -> Vec<Item> {
    if message.text.len() <= LONGEST_WHOLE {
        return vec![message];
    }
    let whole = std::mem::take(&mut message.text);
    let piece = |(number, text): (u32, &str)| Item {
        digest: message.digest.map(|digest| numbered(digest, number)),
        text: text.to_owned(),
        ..message.clone()
    };
    (0..).zip(texts(&whole)).map(piece).collect()
}

fn numbered(mut digest: Digest, number: u32) -> Digest {
    digest[MARK_AT..NUMBER_AT].copy_from_slice(&MARK);
    digest[NUMBER_AT..].copy_from_slice(&number.to_be_bytes()[1..]);
    digest
}

pub fn is_piece(item: &Item) -> bool {
    item.digest.is_some_and(|digest| digest[MARK_AT..NUMBER_AT] == MARK)
}

/// The ids of all pieces of a memory's message, and that message whole under the id of the last.
pub fn whole(db: &Tx, space: Space, mut memory: Stored) -> Result<(Vec<MemoryId>, Stored)> {
    let Some(digest) = memory.item.digest.filter(|_| is_piece(&memory.item)) else {
        return Ok((vec![memory.id], memory));
    };
    let pieces = items::with_digests(db, space, numbered(digest, 0)..=numbered(digest, u32::MAX))?;
    let (ids, text): (Vec<_>, String) = pieces.into_iter().unzip();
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
        fn cutting_loses_nothing_and_leaves_no_scrap(text in "[a-zé蜂 .\n]{1600,5000}") {
            let parts = cut(&text, PIECE_BYTES);
            prop_assert_eq!(parts.concat(), text.clone());
            prop_assert!(parts.iter().all(|part| (601..=PIECE_BYTES).contains(&part.len())));
        }
    }
}
