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
        let unknown = ghostswarm_actors::excerpt(&unknown.to_lowercase(), 64);
        names.max_by(|a, b| {
            strsim::jaro_winkler(&unknown, a).total_cmp(&strsim::jaro_winkler(&unknown, b))
        })
    });
    match nearest {
        Some(name) => format!("{message}. The nearest is `{name}`"),
        None => message.to_owned(),
    }
}
