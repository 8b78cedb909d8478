//! Clients for model servers, with one folder for each API.
//!
//! A provider is a type that is built from an [`Endpoint`] and implements
//! [`ghostswarm_protocol::ports::ChatModel`]. It translates prompts and replies, and classifies
//! each failure as a `ModelErrorKind`. Choosing a node, budgets and retries are the caller's job.
//!
//! To add a provider, create a folder beside [`openai`], whose `model.rs` is the example to follow,
//! and declare it below. Then construct it in the binary's `src/wiring/nodes.rs`, which builds each
//! node's client.

mod endpoint;
pub mod openai;

pub use endpoint::{BaseUrl, Endpoint};
