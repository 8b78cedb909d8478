//! Finds JSON in a reply that may have a code fence or prose around it.

use serde_json::{Deserializer, Value};

pub struct Found<'a> {
    pub text: &'a str,
    pub value: Result<Value, String>,
}

/// Returns each outermost JSON value, in order. Values nested in broken JSON are not returned. A
/// `truncated` reply counts only if it is one complete value, since a later one may have been
/// meant.
pub fn json_in(reply: &str, truncated: bool) -> Vec<Found<'_>> {
    let text = unfenced(reply);
    if let Ok(value) = serde_json::from_str::<Value>(text)
        && !(truncated && value.is_number())
    {
        return vec![Found { text, value: Ok(value) }];
    }
    let (mut found, mut rest) = (Vec::new(), if truncated { "" } else { reply });
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        let (length, value) = match values.next() {
            Some(Ok(value)) => (values.byte_offset(), Ok(value)),
            Some(Err(error)) if opens_json(rest) => {
                (extent(rest), Err(format!("it is not valid JSON: {error}")))
            }
            _ => {
                rest = &rest[1..];
                continue;
            }
        };
        found.push(Found { text: &rest[..length], value });
        rest = &rest[length..];
    }
    found
}

fn unfenced(reply: &str) -> &str {
    let reply = reply.trim_start_matches('\u{feff}').trim();
    let inside = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(reply, |inside| inside.trim_start_matches("json").trim())
}

/// Whether the bracket at the start of `text` opens JSON, and is not just a bracket in prose.
fn opens_json(text: &str) -> bool {
    let inside = text[1..].trim_start();
    let after_word = inside.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    inside.starts_with(['"', '\'', '{', '[', '/'])
        || (text.starts_with('{') && after_word.starts_with(':'))
}

/// Returns the length up to the bracket that closes the first one, or the whole length if none
/// does.
fn extent(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(reply: &str, truncated: bool) -> Vec<&str> {
        let found = json_in(reply, truncated).into_iter();
        found.filter(|found| found.value.is_ok()).map(|found| found.text).collect()
    }

    #[test]
    fn json_is_found_in_a_fence_or_in_prose() {
        let json = r#"{"a": "} ``` {", "b": {"c": [1]}}"#;
        for reply in [
            format!("\u{feff} {json}\n"),
            format!("```json\r\n{json}\r\n```"),
            format!("Here {{it}} is [see below:\n```\n{json}\n```\nAnything else?"),
            format!("Not {{'a': {{}}}} but\nFinal answer: {json}."),
        ] {
            assert_eq!(whole(&reply, false), [json], "{reply}");
        }
    }

    #[test]
    fn no_piece_of_broken_json_passes_for_the_whole() {
        for reply in [r#"{"a": oops, "b": {"c": 1}}"#, r#"{a: {"c": 1}}"#, r#"[{"c": 1}, {"c""#] {
            assert!(whole(reply, false).is_empty(), "{reply}");
        }
        assert!(whole(r#"It could be {"c": 1}, but then"#, true).is_empty());
        assert_eq!(whole("{\"c\": 1}\n\n\n", true), [r#"{"c": 1}"#]);
    }
}
