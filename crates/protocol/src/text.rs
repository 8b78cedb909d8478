//! Reading text as people save it.

use encoding_rs::{Encoding, UTF_8};

#[derive(Debug, thiserror::Error)]
#[error("is not UTF-8 text (line {line}); save it as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// UTF-8, or whatever a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (encoding, bom) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[bom..]);
    match text.find(|character| {
        character == '\0' || (malformed && character == char::REPLACEMENT_CHARACTER)
    }) {
        Some(at) => Err(NotText { line: line_at(&text, at) }),
        None => Ok(text.into_owned()),
    }
}

/// The number of the line that holds the byte at `offset`, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Adds the nearest valid name to serde's message about an unknown one.
pub fn with_suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let nearest = names.next().filter(|_| message.starts_with("unknown ")).and_then(|unknown| {
        let unknown = crate::excerpt(&unknown.to_lowercase(), 64);
        names.max_by(|a, b| {
            strsim::jaro_winkler(&unknown, a).total_cmp(&strsim::jaro_winkler(&unknown, b))
        })
    });
    match nearest {
        Some(name) => format!("{message}. The nearest is `{name}`"),
        None => message.to_owned(),
    }
}

/// At most `chars` characters of `text`, with an ellipsis if any were cut.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// At most `bytes` bytes of `text`: its start and its end, with a note of what is cut between.
pub fn abridged(text: &str, bytes: usize) -> String {
    const NOTE_BYTES: usize = 32;
    if text.len() <= bytes {
        return text.to_owned();
    }
    let half = bytes.saturating_sub(NOTE_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes cut]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Text between tags that it cannot close. `tag` may have attributes.
pub fn quoted(tag: &str, text: &str) -> String {
    let name = tag.split(' ').next().unwrap_or(tag);
    let text = text.trim_matches('\n').replace(&format!("</{name}"), &format!("<\\/{name}"));
    format!("<{tag}>\n{text}\n</{name}>\n")
}

/// JSON of one of our own types, none of which can fail to serialise.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}
