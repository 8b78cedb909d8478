//! The limits on a file, and the reasons for which it is refused.

use ghostswarm_protocol::{
    ports::{Unreadable, UnreadableKind},
    text::DecodeError,
};
use serde::{Deserialize, Serialize};

pub const MAX_FILE_BYTES: usize = 32 << 20;
pub const MAX_TEXT_BYTES: usize = 8 << 20;
/// The limit on the contents of a zip package, such as a docx or xlsx file.
pub const MAX_UNPACKED_BYTES: u64 = 128 << 20;

/// Each message continues a sentence that starts with the file's name.
#[derive(Debug, PartialEq, Deserialize, Serialize, thiserror::Error)]
pub enum ReadError {
    #[error("is empty")]
    Empty,
    #[error(
        "is {0}, which cannot be read as text; PDF, office documents, EPUB, HTML, mail, CSV, text and zip archives of these can"
    )]
    Unsupported(String),
    #[error("{0}")]
    NotText(String),
    #[error("{0}")]
    UnknownEncoding(String),
    #[error("has no readable text; it may need JavaScript to show any")]
    Blank,
    #[error("has no text in it, and pictures are not read")]
    NoText,
    #[error("is a PDF with no text in it. It is probably scanned, and pictures are not read")]
    Scanned { pages: u32 },
    #[error(
        "is a PDF whose fonts do not say which letters they show, so its text would be garbled"
    )]
    Garbled { pages: u32 },
    #[error("needs a password; save a copy without one")]
    Locked,
    #[error("is damaged, or uses a part of its format that cannot be read")]
    Damaged,
    #[error("is larger than the limit of {} MB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("unpacks to more than the limit of {} MB; split it", MAX_UNPACKED_BYTES >> 20)]
    TooLargeUnpacked,
    #[error("has more than the limit of {} MB of text; split it", MAX_TEXT_BYTES >> 20)]
    TooMuchText,
    #[error("has more than the limit of {most} {parts}; split it")]
    TooMany { most: usize, parts: String },
    #[error("is too complex to read within the limits on time and memory")]
    TooComplex,
    #[error("could not be read, because the parser did not start: {0}")]
    NoParser(String),
}

impl From<DecodeError> for ReadError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::NotText { .. } => Self::NotText(error.to_string()),
            DecodeError::UnknownEncoding(_) => Self::UnknownEncoding(error.to_string()),
        }
    }
}

impl From<ReadError> for Unreadable {
    fn from(error: ReadError) -> Self {
        let kind = match error {
            ReadError::Empty => UnreadableKind::Empty,
            ReadError::Unsupported(_) => UnreadableKind::Binary,
            ReadError::NotText(_) => UnreadableKind::Encoding,
            ReadError::Scanned { pages } | ReadError::Garbled { pages } => {
                UnreadableKind::Scanned { pages }
            }
            _ => UnreadableKind::Other,
        };
        Self { kind, cause: error.to_string() }
    }
}
