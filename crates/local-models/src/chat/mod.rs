//! The built-in chat model, which answers when no node is configured.

mod engine;
mod generate;
mod model;
mod thread;

pub use model::{BuiltinModel, MAX_OUTPUT};
