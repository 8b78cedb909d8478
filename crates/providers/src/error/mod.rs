//! Reads the errors of every API, and decides whose fault each is.

mod classify;
mod limits;
mod response;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use response::{ErrorResponse, redact};
