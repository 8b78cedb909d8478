//! Clients for model servers, with one folder for each API.
//!
//! A provider is a type that is built from an [`Endpoint`] and implements
//! [`ghostswarm_protocol::ports::ChatModel`]. It translates prompts and replies, and classifies
//! each failure as a `ModelErrorKind`. Choosing a node, budgets and retries are the caller's job.
//!
//! # Adding a provider
//!
//! 1. Create a folder beside [`openai`], whose `model.rs` is the example to follow, and declare it
//!    below.
//! 2. Implement `ChatModel`. Only `model_info` is required. Add `call` for chat, and whichever of
//!    `embed`, `transcribe`, `speak` and `generate_images` the API has; the others fail as
//!    `Misconfigured`. Override `probe` if `model_info` does not test the key, and
//!    `bills_dropped_calls` to honour [`Endpoint::bills_dropped_calls`]. The provider enforces the
//!    endpoint's two time limits itself.
//! 3. Give nodes a config key that selects the provider. There is none yet, because every node
//!    speaks the OpenAI API. Declare an `Api` enum in `endpoint.rs`, export it below, and add it as
//!    a field to both [`Endpoint`] and `NodeTable` (in the binary's `src/config/nodes.rs`), with
//!    OpenAI as the default. Copy it where `src/config/resolved.rs` builds the endpoint. It belongs
//!    in [`Endpoint`] because a reload keeps a node's client for as long as its endpoint is equal.
//! 4. Match on that field in `model_client` in `src/wiring/nodes.rs`. The server and the
//!    `doctor` command both get their clients from that function.
//! 5. Review `RESERVED_FIELDS` in `src/config/resolved.rs`, which lists the request fields that
//!    `extra_body` may not set. It has only OpenAI's names, so add your API's name for the output
//!    limit if that differs.
//! 6. Describe the key in `docs/reference/config.md`.
//!
//! [`BaseUrl`] adds `/v1` to a URL that has no path. An API with another prefix needs that prefix
//! in the node's `url`.

mod endpoint;
pub mod openai;

pub use endpoint::{BaseUrl, Endpoint};
