//! The provider for servers with an OpenAI-compatible API.

mod assemble;
mod audio;
mod client;
mod dialect;
mod discover;
mod embeddings;
mod error_response;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod images;
mod model;
mod request;
mod stream;

pub use model::OpenAi;
