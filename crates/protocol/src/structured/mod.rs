//! Structured answers: what a `response_format` demands, and whether a reply meets it.
//!
//! Schemas and replies are strangers' input, so both are worked on away from the arbiters.

pub mod fields;
pub mod finding;
mod format;
mod schema;

pub use self::format::{Format, described};
