//! What fills the library's ports: models, Docker, the web, documents, MCP servers and NATS.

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
pub mod web;
