//! Implementations of the ports that are not models: Docker, the web, documents, MCP and NATS.

pub mod audio;
pub mod docker;
pub mod documents;
pub mod mcp;
pub mod nats;
pub mod voice;
pub mod web;
