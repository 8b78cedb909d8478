//! The text that is extracted from a document, its size limits, and why extraction can fail.

use ghostswarm_protocol::ports::Hyperlink;
use serde::{Deserialize, Serialize};

pub const MAX_TEXT_BYTES: usize = 500_000;
/// The limit on the text of an uploaded document, which is read whole or not at all.
pub const MAX_DOCUMENT_TEXT_BYTES: usize = 8 << 20;

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Document {
    /// The title is empty if the document has none.
    pub title: String,
    pub text: String,
    /// The links as they are written. They may be relative to `base`, which may be relative to the
    /// document's URL.
    pub links: Vec<Hyperlink>,
    pub base: String,
    /// Whether some of the text is left out.
    pub truncated: bool,
}

/// Each message continues a sentence that starts with the document's name.
#[derive(Debug, PartialEq, Deserialize, Serialize, thiserror::Error)]
pub enum ExtractError {
    #[error("is {0}, which cannot be read as text; HTML, PDF and text formats can")]
    Unsupported(String),
    #[error("has no readable text; it may need JavaScript to show any")]
    Blank,
    #[error("is a PDF with no text in it. It is probably scanned, and pictures are not read")]
    Scanned,
    #[error("is a PDF that needs a password")]
    Locked,
    #[error("is damaged, or uses a part of its format that cannot be read")]
    Damaged,
    #[error("is a PDF whose page {0} cannot be read; printing it to a new PDF may mend that")]
    DamagedPage(u32),
    #[error("has more than the limit of {} MB of text; split it", MAX_DOCUMENT_TEXT_BYTES >> 20)]
    TooMuchText,
    #[error("has more than the limit of {most} {parts}; split it")]
    TooMany { most: usize, parts: String },
    #[error("is too complex to read within the limits on time and memory")]
    TooComplex,
    #[error("could not be read, because the parser did not start: {0}")]
    NoParser(String),
}

/// Collapses each run of white space and control characters into one space.
pub fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
