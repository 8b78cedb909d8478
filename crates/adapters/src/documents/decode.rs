//! From bytes in whatever encoding to clean text. Uploads often name none, or a wrong one.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const SNIFFED_BYTES: usize = 4096;
/// Text has a stray control character at most this often. Random bytes have five times as many.
const CONTROL_ONE_IN: usize = 50;

/// With plain line ends and no control characters. `None` if it is not text.
pub fn text(bytes: &[u8], named: Option<&'static Encoding>) -> Option<String> {
    let encoding = wide(bytes).unwrap_or_else(|| match named {
        _ if is_mostly_utf8(bytes) => UTF_8,
        Some(named) if named != UTF_8 => named,
        _ => WINDOWS_1252,
    });
    // A byte order mark overrules the choice.
    let text = encoding.decode(bytes).0;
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

/// Logs hold escapes for colours.
fn is_binary(character: char) -> bool {
    character < ' ' && !matches!(character, '\t'..='\r' | '\x1b')
}

/// Other encodings hardly ever spell a longer character of UTF-8 by chance.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let (mut longer, mut broken) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        longer += chunk.valid().bytes().filter(|byte| *byte >= 0xc0).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    longer >= 4 * broken
}

/// UTF-16 without a mark. Its bytes look like control characters, and only in the right order do
/// they give the spaces and punctuation that text in any script has.
fn wide(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    if !head.iter().any(|byte| is_binary(char::from(*byte))) {
        return None;
    }
    let plausible = |encoding: &'static Encoding| {
        let text = encoding.decode_without_bom_handling(head).0;
        let count = |test: fn(char) -> bool| text.chars().filter(|c| test(*c)).count();
        let plain = count(|c| c.is_ascii() || matches!(c, '。' | '、' | '，'));
        let odd = count(|c| is_binary(c) || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fffd}'));
        (plain > 1 + head.len() / 200 && odd <= 1 + head.len() / 200).then_some((plain, encoding))
    };
    let orders = [UTF_16BE, UTF_16LE].into_iter().filter_map(plausible);
    orders.max_by_key(|(plain, _)| *plain).map(|(_, encoding)| encoding)
}
