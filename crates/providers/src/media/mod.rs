//! Embeddings, audio and images. Every node is asked for these in OpenAI's form.

pub mod audio;
pub mod embeddings;
pub mod images;
