//! [`Runtime`], the entry point of this crate. `handle` holds the struct and starts the actors, and
//! the other files add its methods by topic.

mod admission;
mod batches;
mod cascades;
mod embeddings;
mod evals;
mod handle;
mod health;
mod launcher;
mod media;
mod policy;
mod retention;
mod settings;

pub use self::{
    embeddings::{EmbeddingRequest, Embeddings},
    evals::{EvalJournal, EvalOptions, EvalStart},
    handle::Runtime,
    health::{Health, MediaStatus},
    media::{MediaCaller, MediaResult},
    settings::{Settings, Setup},
};
