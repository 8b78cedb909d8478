//! Splits text into passages at the most natural boundaries.

use std::{cmp::Reverse, iter};

use ghostswarm_protocol::ports::Passage;

/// This is about as much of a text as the built-in embedder reads.
pub const TARGET_BYTES: usize = 800;
pub const MAX_BYTES: usize = 1200;
const MIN_BYTES: usize = 400;

/// The kinds of boundary, from the worst to the best. A line break ranks below the end of a
/// sentence, because a PDF breaks its lines in mid-sentence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Boundary {
    Word,
    Line,
    Sentence,
    Paragraph,
}

/// Splits `text` into passages. Only the white space between them is left out.
pub fn passages(text: &str, location: Option<String>) -> impl Iterator<Item = Passage> + use<'_> {
    let mut rest = text.trim();
    iter::from_fn(move || {
        let (passage, after) = rest.split_at(first_split(rest));
        rest = after.trim_start();
        let text = passage.trim_end().to_owned();
        (!text.is_empty()).then(|| Passage { text, location: location.clone() })
    })
}

fn first_split(text: &str) -> usize {
    if text.len() <= MAX_BYTES {
        return text.len();
    }
    // The remainder must be long enough for a passage too.
    (MIN_BYTES..=MAX_BYTES.min(text.len() - MIN_BYTES))
        .filter_map(|at| {
            Some((boundary(text.split_at_checked(at)?)?, Reverse(at.abs_diff(TARGET_BYTES)), at))
        })
        .max()
        .map_or_else(|| text.floor_char_boundary(TARGET_BYTES), |(_, _, at)| at)
}

fn boundary((before, after): (&str, &str)) -> Option<Boundary> {
    const CLOSERS: [char; 7] = ['"', '\'', ')', '”', '’', '»', '」'];
    let (mut behind, next) = (before.chars().rev(), after.chars().next()?);
    let last = behind.next()?;
    let mark = if CLOSERS.contains(&last) { behind.next()? } else { last };
    match (mark, next) {
        (_, '\n') if after.starts_with("\n\n") => Some(Boundary::Paragraph),
        ('.' | '!' | '?' | '…' | '।' | '؟', ' ' | '\n') => Some(Boundary::Sentence),
        ('。' | '！' | '？', _) if !CLOSERS.contains(&next) => Some(Boundary::Sentence),
        (_, '\n') => Some(Boundary::Line),
        (_, ' ' | '\t') | ('，' | '、' | '；', _) => Some(Boundary::Word),
        _ => None,
    }
}
