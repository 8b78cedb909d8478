//! Masks text that looks like a credential, so that memory never stores or recalls one.
//!
//! Hashes, ids and short codes are not masked, because people ask to have those recalled.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

const MASK: &str = "[secret removed]";

/// Decides whether a pattern's match is a secret.
type Filter = fn(&str) -> bool;

/// The first group of each pattern is the secret.
const RULES: &[(&str, Filter)] = &[
    // A private key, up to its last line or for as long as base64 follows.
    (
        r"(-----BEGIN[A-Z0-9 ]* PRIVATE KEY[A-Z ]*-----(?:(?s:.*?)-----END[A-Z0-9 ]*-----|(?:(?:\s|\\[rn])*[A-Za-z0-9+/=]{16,})*))",
        |_| true,
    ),
    // Keys whose issuers give them a prefix.
    (
        r"(?:\b|\\[nrt])((?:[sr]k[-_]|gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|glsa_|xox[a-z][-.]|xapp-|hf_|gsk_|xai-|pplx-|r8_|npm_|pypi-|do[por]_v1_|shp(?:at|ss|ca)_|whsec_|tvly-|nvapi-|lin_api_|ntn_|dckr_pat_|hv[sb]\.|sbp_|sb_secret_|GOCSPX-|ya29\.|AIza|ATATT|PMAK-|AGE-SECRET-KEY-)[\w-]{16,})",
        |key| is_random(key) || longest_word(key) >= 20,
    ),
    (
        r"(?:\b|\\[nrt])((?:AKIA|ASIA)[A-Z0-9]{16}\b|SG\.[\w-]{16,}\.[\w-]{16,}|\d{8,10}:AA[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        |_| true,
    ),
    // A password in a URL, and webhooks whose address is their key.
    (r#"://[^\s:/@"]*:([^\s/?"<>]+)@"#, |password| !password.starts_with(['$', '{'])),
    (r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})", |_| true),
    (r"(?i)\bbearer\s+([\w.~+/=-]{16,})", is_random),
    (r#"(?i)authorization[\\"']*\s*[:=][\s\\"']*(?:basic|token)\s+([\w.~+/=-]{8,})"#, |_| true),
    // A value that its name gives away, as in a config file, a command or a query.
    (
        r#"(?:PASSWORD|PASSWD|SECRET|TOKEN|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)=[\\"']*([^\s\\"'&]{6,})"#,
        |value| !value.contains(['(', '[', '{', '<']) && !value.starts_with('$'),
    ),
    (
        r#"(?i)(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key)(?:\s*=|\\?["']\s*:)[\s\\"']*([^\s\\"'&,;]{8,})"#,
        |value| has_digit_and_letter(value) && !value.contains(['(', '[', '{', '<']),
    ),
    // A long random word soon after one that says what it is.
    (
        r"(?i)(?:key|token|secret|password|passphrase|credential)s?(?:[^\w/\n][^/\n]{0,40}?)??[^\w/.-]([\w+=-][\w+/=-]{19,})",
        is_random,
    ),
];

fn has_digit_and_letter(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(|c: char| c.is_ascii_alphabetic())
}

fn longest_word(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::len).max().unwrap_or(0)
}

/// Whether the text switches between digits, lower case and upper case more often than a name
/// would.
fn is_random(text: &str) -> bool {
    let pairs =
        text.as_bytes().windows(2).filter(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    let changes = pairs.filter(|pair| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    });
    let changes = changes.count();
    let has_digit = has_digit_and_letter(text);
    changes * 5 >= text.len() || (has_digit && (changes >= 5 || longest_word(text) >= 20))
}

/// Returns the byte ranges of the secrets, in order and without overlaps.
fn find(text: &str) -> Vec<Range<usize>> {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let build = |(pattern, _): &(&str, _)| RegexBuilder::new(pattern).unicode(false).build();
        RULES.iter().map(|rule| build(rule).expect("the patterns are valid")).collect()
    });
    let mut found = Vec::new();
    for (pattern, (_, is_secret)) in PATTERNS.iter().zip(RULES) {
        let groups = pattern.captures_iter(text.as_bytes()).filter_map(|groups| groups.get(1));
        let ranges = groups.map(|group| group.range());
        found.extend(ranges.filter(|range| text.get(range.clone()).is_some_and(is_secret)));
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

/// Returns the range `within` of a text, with a mask in place of each secret that overlaps it.
fn masked_part(text: &str, within: Range<usize>, secrets: &[Range<usize>]) -> String {
    let (mut masked, mut at) = (String::new(), within.start);
    let first = secrets.partition_point(|secret| secret.end <= within.start);
    for secret in secrets[first..].iter().take_while(|secret| secret.start < within.end) {
        masked.extend([&text[at..secret.start.max(at)], MASK]);
        at = secret.end.min(within.end);
    }
    masked + &text[at..within.end]
}

pub fn mask(text: &str) -> Cow<'_, str> {
    match &find(text)[..] {
        [] => text.into(),
        secrets => masked_part(text, 0..text.len(), secrets).into(),
    }
}

/// Masks texts that follow each other, such as passages, where one secret may span several.
pub(crate) fn mask_consecutive(mut texts: Vec<&mut String>) {
    let whole = texts.iter().map(|text| text.as_str()).collect::<Vec<_>>().join("\n");
    let (secrets, mut start) = (find(&whole), 0);
    for text in texts.iter_mut().filter(|_| !secrets.is_empty()) {
        let end = start + text.len();
        **text = masked_part(&whole, start..end, &secrets);
        start = end + 1;
    }
}

/// Masks every string in a value.
pub fn mask_fields<T: Serialize + DeserializeOwned>(value: T) -> T {
    fn visit(value: &mut Value) {
        match value {
            Value::String(text) => *text = mask(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(visit),
            Value::Object(fields) => fields.values_mut().for_each(visit),
            _ => {}
        }
    }
    let mut json = serde_json::json!(value);
    visit(&mut json);
    // No serde tag or variant name looks like a credential, so the masked JSON still deserialises.
    serde_json::from_value(json).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_spans_passages_is_masked_in_each() {
        let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----"));
        let mut texts =
            ["Één".into(), format!("A: {begin}\nMIIE"), "vQIB".into(), format!("Ag==\n{end} B")];
        mask_consecutive(texts.iter_mut().collect());
        assert_eq!(texts, ["Één", &format!("A: {MASK}"), MASK, &format!("{MASK} B")]);
        assert!(texts.iter().all(|text| mask(text) == *text));
    }
}
