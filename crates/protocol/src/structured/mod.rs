//! Structured answers: what a `response_format` demands, and whether a reply meets it.
//!
//! Schemas and replies are untrusted and may be slow to process, so that work runs on blocking
//! threads.

pub mod fields;
pub mod finding;
mod format;
mod schema;

pub use self::format::{Format, described, schema_in};
