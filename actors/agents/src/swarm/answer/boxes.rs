//! Reads an answer that is written in LaTeX's `\boxed{…}`, with the words beside the box that
//! belong to it.

use std::ops::Range;

use super::{labels::line_before, units};

pub(super) const BOXED: &str = "\\boxed{";
/// More words than these after a box are a remark, and not the answer's unit.
const MAX_UNIT_WORDS: usize = 3;
/// After a box, one of these starts a remark.
const REMARKS: &str = "is|are|as|since|because|which|where|so|when|for|by|with|est|ist|es|é|è";
/// Before a box, one of these changes what the box means.
const QUALIFIERS: &str =
    "not|least|most|than|minus|negative|nicht|pas|<|>|≤|≥|≠|\\le|\\ge|\\leq|\\geq|\\neq|\\pm|±|¬";
const MATH_MARKS: [&str; 6] = ["$", "\\(", "\\)", "\\[", "\\]", "**"];

/// Returns the place of each closed box, last first.
pub(super) fn boxes(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = text.len();
    text.rmatch_indices(BOXED).filter_map(move |(at, _)| {
        // An earlier box cannot close after a later one.
        let inside = &text[at + BOXED.len()..std::mem::replace(&mut end, at)];
        let mut depth = 1;
        let close = inside.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        })?;
        Some(at..at + BOXED.len() + close + 1)
    })
}

/// Returns the place of the last box, widened to the other boxes of its sentence, to a word before
/// it such as `not`, and to the unit after it.
pub(super) fn last_boxed_answer(text: &str) -> Option<Range<usize>> {
    let mut boxes = boxes(text);
    let Range { mut start, end } = boxes.next()?;
    for earlier in boxes {
        let between = &text[earlier.end..start];
        if between.contains(['\n', '。']) || between.contains(". ") {
            break;
        }
        start = earlier.start;
    }
    Some(start - qualifier_length(line_before(text, start))..end + unit_length(&text[end..]))
}

fn qualifier_length(before: &str) -> usize {
    let spoken = before.trim_end_matches(['$', '\\', '(', '[', ' ', '*']);
    let word = spoken.rsplit([' ', '$']).next().unwrap_or_default();
    let is_attached = before.ends_with(|c: char| c.is_ascii_digit() || "-−/^".contains(c));
    if !is_attached && !QUALIFIERS.split('|').any(|each| each.eq_ignore_ascii_case(word)) {
        return 0;
    }
    let mut start = spoken.len() - word.len();
    // "More than" and "less than" differ in the word before.
    if ["than", "least", "most"].contains(&word) {
        start = spoken[..start].trim_end().rfind(' ').map_or(0, |at| at + 1);
    }
    before.len() - start
}

fn unit_length(after: &str) -> usize {
    let is_end = |(at, mark): &(usize, &str)| match *mark {
        "." | "," | ";" | ":" | "!" => {
            !after[..*at].ends_with('\\') && !after[at + 1..].starts_with(char::is_alphanumeric)
        }
        "(" => after[..*at].ends_with(' '),
        _ => true,
    };
    let mut marks = after.match_indices(['\n', '。', '，', '.', ',', ';', ':', '!', '(']);
    let clause = marks.find(is_end).map_or(after, |(at, _)| &after[..at]);
    let plain = without_math_marks(clause);
    let words: Vec<_> = plain.split_whitespace().collect();
    match words.first() {
        None => 0,
        Some(word)
            if word.starts_with("\\end")
                || word.starts_with("\\\\")
                || word.starts_with(['}', '~', '✅', '∎']) =>
        {
            0
        }
        Some(word) if REMARKS.split('|').any(|remark| remark == *word) => 0,
        Some(word) if words.len() <= MAX_UNIT_WORDS || units::changes_value(word) => clause.len(),
        Some(word) if units::is_measure(word) => clause.find(word).map_or(0, |at| at + word.len()),
        Some(_) => 0,
    }
}

/// Replaces each box by its content, and removes the marks that set the boxes off as formulas.
pub(super) fn unboxed(text: &str) -> String {
    let mut places: Vec<_> = boxes(text).collect();
    if places.is_empty() || text.contains("```") {
        return text.to_owned();
    }
    let (mut plain, mut at) = (String::new(), 0);
    while let Some(Range { start, end }) = places.pop() {
        plain += &without_math_marks(&text[at..start]);
        plain += &text[start + BOXED.len()..end - 1];
        at = end;
    }
    plain + &without_math_marks(&text[at..])
}

fn without_math_marks(text: &str) -> String {
    let unmarked = |piece: &str| {
        MATH_MARKS.iter().fold(piece.to_owned(), |piece, mark| piece.replace(mark, ""))
    };
    text.split("\\$").map(unmarked).collect::<Vec<_>>().join("$")
}
