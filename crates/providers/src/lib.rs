//! The client for model servers, with one folder for each API.
//!
//! [`HttpModel`] is built from an [`Endpoint`] and implements
//! [`ghostswarm_protocol::ports::ChatModel`] for every API. It holds all the HTTP: keys, time
//! limits, streams, discovery, and sending a refused call again in another form. It classifies each
//! failure as a `ModelErrorKind`. Choosing a node, budgets and retries are the caller's job.
//!
//! The APIs are written here and not taken from a crate. `genai` misread about 7% of recorded chat
//! replies, and `rig-core` reads them well but has no wire types that our own routes could share.
//!
//! # Adding an API
//!
//! 1. Add a variant to `ghostswarm_protocol::Api`. Its name is the value of a node's `api`.
//! 2. Create a folder beside `chat`, which is the example to follow, and declare it below. If
//!    ghostswarm also serves the API, its JSON types belong in the `wire` crate.
//! 3. Implement `ModelApi` and `Decoder` from `api.rs`, and return the former in `registry.rs`.
//! 4. Give its version prefix and its providers' hosts in `base_url.rs`.
//! 5. Add its name for the output limit to `RESERVED_FIELDS` in `body.rs` and to `LIMIT_FIELDS` in
//!    `error/response.rs`, and its error codes to `error/tables.rs`.
//! 6. Describe it in `docs/reference/config.md`.

mod adapt;
mod anthropic;
mod api;
mod base_url;
mod body;
mod cache_marks;
mod chat;
mod client;
mod dialect;
mod discover;
mod endpoint;
mod error;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gemini;
mod media;
mod model;
mod model_list;
mod prepare;
mod registry;
mod responses;
mod stream;

pub use base_url::BaseUrl;
pub use body::reserved_field;
pub use endpoint::Endpoint;
pub use model::HttpModel;
