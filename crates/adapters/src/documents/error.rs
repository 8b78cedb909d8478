//! The reasons for which an uploaded file is refused.

use ghostswarm_protocol::text::DecodeError;

use crate::web::document::ExtractError;

pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Each message continues a sentence that starts with the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DocumentError {
    #[error("is empty")]
    Empty,
    #[error("is larger than the limit of {} MB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("is {0}, which cannot be read; text, Markdown, HTML, CSV and PDF can")]
    Binary(&'static str),
    #[error("{}", .0.with_hint("the upload's `encoding`"))]
    Encoding(DecodeError),
    #[error(transparent)]
    Content(#[from] ExtractError),
}
