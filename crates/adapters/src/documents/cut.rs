//! Cutting text into passages at the most natural places.

use std::{cmp::Reverse, iter};

use ghostswarm_protocol::ports::Passage;

/// About what the built-in embedder reads of a text.
pub const USUAL_BYTES: usize = 800;
pub const MOST_BYTES: usize = 1200;
const LEAST_BYTES: usize = 400;

/// From the worst place to cut to the best. A PDF breaks its lines in mid-sentence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Seam {
    Word,
    Line,
    Sentence,
    Paragraph,
}

/// Only white space at the cuts is left out.
pub fn passages(text: &str, place: Option<String>) -> impl Iterator<Item = Passage> + use<'_> {
    let mut rest = text.trim();
    iter::from_fn(move || {
        let (passage, after) = rest.split_at(first_cut(rest));
        rest = after.trim_start();
        let text = passage.trim_end().to_owned();
        (!text.is_empty()).then(|| Passage { text, place: place.clone() })
    })
}

fn first_cut(text: &str) -> usize {
    if text.len() <= MOST_BYTES {
        return text.len();
    }
    // What is left must be worth a passage too.
    (LEAST_BYTES..=MOST_BYTES.min(text.len() - LEAST_BYTES))
        .filter_map(|at| {
            Some((seam(text.split_at_checked(at)?)?, Reverse(at.abs_diff(USUAL_BYTES)), at))
        })
        .max()
        .map_or_else(|| text.floor_char_boundary(USUAL_BYTES), |(_, _, at)| at)
}

fn seam((before, after): (&str, &str)) -> Option<Seam> {
    const CLOSERS: [char; 7] = ['"', '\'', ')', '”', '’', '»', '」'];
    let (mut behind, next) = (before.chars().rev(), after.chars().next()?);
    let last = behind.next()?;
    let mark = if CLOSERS.contains(&last) { behind.next()? } else { last };
    match (mark, next) {
        (_, '\n') if after.starts_with("\n\n") => Some(Seam::Paragraph),
        ('.' | '!' | '?' | '…' | '।' | '؟', ' ' | '\n') => Some(Seam::Sentence),
        ('。' | '！' | '？', _) if !CLOSERS.contains(&next) => Some(Seam::Sentence),
        (_, '\n') => Some(Seam::Line),
        (_, ' ' | '\t') | ('，' | '、' | '；', _) => Some(Seam::Word),
        _ => None,
    }
}
