//! Decoding text from bytes, and shortening and quoting it for messages and prompts.

use encoding_rs::{Encoding, UTF_8};

/// Why bytes could not be decoded. Each message continues a sentence that starts with the name of
/// the input, as in "`stock.csv` is not UTF-8 text".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "is not {encoding} text (line {line}){}; save it as UTF-8",
        if *has_nul { ", since it holds a NUL character" } else { "" }
    )]
    NotText {
        encoding: &'static str,
        line: usize,
        /// Whether the input holds a NUL, which suggests binary data, or UTF-16 with no byte order
        /// mark.
        has_nul: bool,
    },
    #[error(
        "cannot be read as `{0}`, which is not a known encoding; write a name like utf-8, windows-1251 or shift_jis"
    )]
    UnknownEncoding(String),
}

impl DecodeError {
    /// Returns the message for a caller whose user can name an encoding. `option` is how the user
    /// does so, such as `--encoding`.
    pub fn with_hint(&self, option: &str) -> String {
        match self {
            Self::NotText { .. } => {
                format!("{self}, or name its encoding with {option}, such as windows-1251")
            }
            Self::UnknownEncoding(_) => self.to_string(),
        }
    }
}

/// Decodes `bytes` in the encoding of their byte order mark, else in `encoding` (a WHATWG label),
/// else as UTF-8. The encoding is never guessed, because a wrong guess garbles text with no error.
pub fn decode(bytes: &[u8], encoding: Option<&str>) -> Result<String, DecodeError> {
    let named = encoding.map(encoding_for_label).transpose()?;
    let (text, used, malformed) = named.unwrap_or(UTF_8).decode(bytes);
    let is_bad =
        |character| character == '\0' || (malformed && character == char::REPLACEMENT_CHARACTER);
    match text.find(is_bad) {
        Some(offset) => Err(DecodeError::NotText {
            encoding: used.name(),
            line: line_at(&text, offset),
            has_nul: text.contains('\0'),
        }),
        None => Ok(text.into_owned()),
    }
}

/// Looks up an encoding by one of its WHATWG labels, in any case.
pub fn encoding_for_label(label: &str) -> Result<&'static Encoding, DecodeError> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| DecodeError::UnknownEncoding(excerpt(label, 64)))
}

/// Returns the number of the line that holds the byte at `offset`, counting from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Adds the nearest valid name to serde's message about an unknown one.
pub fn with_suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let nearest = names.next().filter(|_| message.starts_with("unknown ")).and_then(|unknown| {
        let unknown = excerpt(&unknown.to_lowercase(), 64);
        names.max_by(|a, b| {
            strsim::jaro_winkler(&unknown, a).total_cmp(&strsim::jaro_winkler(&unknown, b))
        })
    });
    match nearest {
        Some(name) => format!("{message}. The nearest is `{name}`"),
        None => message.to_owned(),
    }
}

/// Returns at most `chars` characters of `text`, with an ellipsis if any were cut.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Returns at most `bytes` bytes of `text`: its start and its end, with a note of what is cut
/// between.
pub fn abridged(text: &str, bytes: usize) -> String {
    const NOTE_BYTES: usize = 32;
    if text.len() <= bytes {
        return text.to_owned();
    }
    let half = bytes.saturating_sub(NOTE_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes cut]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Wraps `text` in tags, escaping any closing tag inside it. `tag` may have attributes.
pub fn quoted(tag: &str, text: &str) -> String {
    let name = tag.split(' ').next().unwrap_or(tag);
    let text = text.trim_matches('\n').replace(&format!("</{name}"), &format!("<\\/{name}"));
    format!("<{tag}>\n{text}\n</{name}>\n")
}

/// Serialises one of our own types as JSON, which cannot fail for any of them.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOWS_1251: &[u8] = b"name\n\xf2\xee\xe2\xe0\xf0";

    #[test]
    fn text_that_is_not_utf8_is_refused_until_its_encoding_is_named() {
        assert_eq!(
            decode(WINDOWS_1251, None).unwrap_err().with_hint("--encoding"),
            "is not UTF-8 text (line 2); save it as UTF-8, or name its encoding with --encoding, \
             such as windows-1251"
        );
        for label in ["windows-1251", "CP1251"] {
            assert_eq!(decode(WINDOWS_1251, Some(label)).unwrap(), "name\nтовар");
        }
    }

    #[test]
    fn a_byte_order_mark_overrides_the_named_encoding() {
        for encoding in [None, Some("windows-1251")] {
            assert_eq!(decode(b"\xff\xfe\xe9\0", encoding).unwrap(), "é");
            assert_eq!(decode("\u{feff}é".as_bytes(), encoding).unwrap(), "é");
        }
    }

    #[test]
    fn utf16_without_a_byte_order_mark_must_be_named() {
        assert!(decode(b"a\0", None).unwrap_err().to_string().contains("holds a NUL character"));
        assert_eq!(decode(b"a\0", Some("utf-16le")).unwrap(), "a");
    }

    #[test]
    fn a_wrong_or_unknown_encoding_is_named_in_the_error() {
        let error = |label| decode(b"ok\n\x93", Some(label)).unwrap_err().to_string();
        assert!(error("sjis").starts_with("is not Shift_JIS text (line 2)"));
        assert!(error("klingon").contains("`klingon`, which is not a known encoding"));
    }
}
