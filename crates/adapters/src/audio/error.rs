//! The reasons for which an audio file cannot be read.

use std::time::Duration;

/// Each message continues a sentence that starts with the name of the file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AudioError {
    #[error("is empty")]
    Empty,
    #[error("is {0}; send WAV, MP3, FLAC or Ogg Vorbis")]
    Unsupported(String),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is longer than {} (`speech.max_duration`)", humantime::format_duration(*.0))]
    TooLong(Duration),
}
