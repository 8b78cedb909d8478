//! Puts JSON that a reply gives as its answer, without a `response_format`, in one spelling.

use ghostswarm_protocol::structured::fields;

/// JSON is read with 64-bit floats, which hold this many digits.
const EXACT_DIGITS: usize = 15;

/// Returns the JSON object or list in one spelling, or `None` if the text is none.
pub(super) fn canonical(text: &str) -> Option<String> {
    let json = text.starts_with(['{', '[']).then(|| text.parse().ok())??;
    let numerals = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut long: Vec<_> = numerals.filter(|numeral| numeral.len() > EXACT_DIGITS).collect();
    long.sort_unstable();
    Some(fields::canonical(&json).to_string() + &long.join(" "))
}
