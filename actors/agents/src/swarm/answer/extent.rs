//! Decides where an answer ends, once a label has shown where it starts.

use crate::swarm::parsing::list_marker;

const ABBREVIATIONS: [&str; 10] =
    ["St", "Mt", "Mr", "Mrs", "Ms", "Dr", "Prof", "vs", "approx", "U.S"];

/// Returns the answer that follows a label: the rest of its line, or a whole code block, formula,
/// JSON value, list or paragraph.
pub(super) fn first_block(text: &str) -> &str {
    let spaced = ["**", "__", "*", "_"]
        .iter()
        .find_map(|mark| text.strip_prefix(mark))
        .filter(|rest| rest.starts_with(char::is_whitespace))
        .unwrap_or(text);
    let text = spaced.trim_start();
    for (open, close) in [("```", "```"), ("$$", "$$"), ("\\[", "\\]")] {
        if let Some(end) = text.strip_prefix(open).and_then(|rest| rest.find(close)) {
            return &text[..open.len() + end + close.len()];
        }
    }
    let json_end = json_length(text);
    let (line, rest) =
        text.split_at(text[json_end..].find('\n').map_or(text.len(), |at| json_end + at));
    let next = rest.lines().nth(1).unwrap_or_default();
    let both = |test: fn(&str) -> bool| test(line) && test(next);
    let continues = spaced[..spaced.len() - text.len()].contains('\n')
        || introduces(line)
        || both(|line| list_marker(line).is_some())
        || both(|line| line.split_once('=').is_some_and(|(name, _)| !name.trim().contains(' ')));
    if continues && json_end == 0 { paragraph(text) } else { line }
}

/// Returns a block's first sentence, or the whole block if it is a list or has several lines.
pub(super) fn first_sentence(block: &str) -> &str {
    // "1. Paris" is an item, and "42. I checked it." is not.
    let is_item = list_marker(block).is_some_and(|(_, item)| {
        item.split_whitespace().nth(2).is_none() || !item.trim_end().ends_with(['.', '!'])
    });
    if is_item || block.contains('\n') || block.starts_with("1. ") && block.contains(" 2. ") {
        return block;
    }
    let ends_sentence = |at: &usize| {
        let word = block[..*at].rsplit(' ').next().unwrap_or_default();
        let next = &block[at + 2..];
        // The letter of an option is followed by its text, as in "B. Mercury".
        let is_option = *at == 1 && next.split_whitespace().nth(1).is_none();
        // An initial, as in "John F. Kennedy", follows another word.
        let is_initial = word.len() == 1 && *at > 1 && word.starts_with(char::is_uppercase);
        // The sentence continues after the dot in "No. 5" and "Acme Inc. of Ohio".
        let continues = word.len() != 1
            && !word.ends_with(char::is_numeric)
            && next.starts_with(|c: char| c.is_numeric() || c.is_lowercase());
        !is_option && !is_initial && !continues && !ABBREVIATIONS.contains(&word)
    };
    let end = block.match_indices(". ").map(|(at, _)| at).find(ends_sentence);
    let sentence = end.map_or(block, |at| &block[..at]);
    sentence.split('。').next().unwrap_or(sentence)
}

pub(super) fn introduces(line: &str) -> bool {
    line.trim_end().trim_end_matches(['*', '_']).ends_with([':', '：'])
}

/// Returns the text up to a blank line. A blank line does not end it if it only separates list
/// items, lines of code or the stanzas of a poem, or if it follows a colon or a title.
fn paragraph(text: &str) -> &str {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let is_blank = |line: &str| line.trim().is_empty();
    let (mut at, mut end, mut last, mut is_list, mut in_code) = (0, 0, "", false, false);
    for (index, line) in lines.iter().enumerate() {
        at += line.len();
        if is_blank(line) {
            continue;
        }
        let is_item = list_marker(line.trim()).is_some();
        let is_stanza = !is_item
            && last.contains(char::is_alphabetic)
            && lines.get(index + 1).is_some_and(|next| !is_blank(next));
        let belongs = in_code
            || is_stanza
            || (is_item && is_list)
            || introduces(last)
            || last.starts_with('#')
            || line.starts_with([' ', '\t']);
        if index > 0 && is_blank(lines[index - 1]) && !belongs {
            break;
        }
        in_code ^= line.trim_start().starts_with("```");
        (end, last, is_list) = (at, line, is_list || is_item);
    }
    text[..end].trim_end()
}

/// Returns the length in bytes of the JSON object or list that `text` starts with, or 0.
pub(super) fn json_length(text: &str) -> usize {
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    if text.starts_with(['{', '[']) && matches!(json.next(), Some(Ok(_))) {
        json.byte_offset()
    } else {
        0
    }
}

/// Removes the emphasis, quotes and full stop around an answer. Text in backticks stays unchanged.
pub(super) fn undecorated(mut text: &str) -> &str {
    const WRAPPERS: [(&str, &str); 17] = [
        ("**", "**"),
        ("__", "__"),
        ("*", "*"),
        ("$$", "$$"),
        ("$", "$"),
        ("\\(", "\\)"),
        ("\\[", "\\]"),
        ("\"", "\""),
        ("'", "'"),
        ("“", "”"),
        ("‘", "’"),
        ("«", "»"),
        ("„", "“"),
        ("「", "」"),
        ("\\textbf{", "}"),
        ("_", "_"),
        ("\\text{", "}"),
    ];
    for _ in 0..WRAPPERS.len() {
        text = text.trim().trim_end_matches(['。', '।']).trim_end_matches("です");
        // A dot that stands alone is a path, as in `cd .`.
        text =
            text.strip_suffix('.').filter(|rest| !rest.ends_with(['.', ' ', '/'])).unwrap_or(text);
        let inside = |(open, close): &(&str, &str)| {
            text.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains(close))
        };
        if let Some(code) = inside(&("`", "`")) {
            return code.trim();
        }
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        if inside(&("__", "__")).is_some_and(is_name) {
            break;
        }
        text = WRAPPERS.iter().find_map(inside).unwrap_or(text);
    }
    text.trim()
}
