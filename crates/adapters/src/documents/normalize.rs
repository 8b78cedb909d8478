//! Normalises the line ends and white space of text, and removes its control characters.

/// Text has a stray control character at most this often. Random bytes have five times as many.
const CONTROL_ONE_IN: usize = 50;

/// Returns the cleaned text, or `None` if it has so many control characters that it is binary data.
pub fn text(text: &str) -> Option<String> {
    if text.chars().filter(|character| is_binary(*character)).count()
        > 1 + text.len() / CONTROL_ONE_IN
    {
        return None;
    }
    let mut clean = String::with_capacity(text.len());
    for line in
        text.lines().flat_map(|line| line.trim_end_matches('\r').split(['\r', '\x0b', '\x0c']))
    {
        let is_kept = |c: &char| *c == '\t' || !(c.is_control() || *c == '\u{feff}');
        if !line.trim_start_matches(' ').is_empty() {
            clean.extend(line.chars().filter(is_kept));
        }
        clean.push('\n');
    }
    Some(clean)
}

/// Whether a character suggests binary data. Escape does not, because logs use it for colours.
fn is_binary(character: char) -> bool {
    character < ' ' && !matches!(character, '\t'..='\r' | '\x1b')
}

pub fn without_controls(mut text: String) -> String {
    text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    text
}

/// Collapses each run of white space and control characters into one space.
pub fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
