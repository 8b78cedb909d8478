//! What fills the library's ports: real model servers, and the model in this process.

#[cfg(feature = "builtin")]
pub mod builtin;
pub mod docker;
pub mod mcp;
pub mod net;
pub mod nodes;
pub mod openai;
pub mod web;
