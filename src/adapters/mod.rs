//! What fills the library's ports: models, speech, Docker, the web, documents, MCP servers and NATS.

pub mod audio;
#[cfg(feature = "builtin")]
pub mod builtin;
pub mod docker;
pub mod documents;
pub mod mcp;
pub mod memory;
pub mod nats;
pub mod net;
pub mod nodes;
pub mod openai;
pub mod services;
pub mod speech;
pub mod voice;
pub mod web;
