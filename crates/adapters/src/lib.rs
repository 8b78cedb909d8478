//! The adapters for everything but model APIs: Docker, the web, documents, audio, a speech program,
//! MCP and NATS.

pub mod audio;
pub mod docker;
pub mod documents;
pub mod mcp;
pub mod nats;
pub mod speech_program;
pub mod web;
