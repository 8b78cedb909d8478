//! Small models that run in this process, so that a first answer, memory and speech need no server.

mod chat;
mod download;
mod embedder;
mod whisper;

pub use self::{
    chat::{BuiltinModel, MAX_OUTPUT},
    download::Source,
    embedder::{BuiltinEmbedder, DEFAULT_EMBEDDER},
    whisper::Whisper,
};
