//! Reads the errors of every API, and decides whose fault each is.

mod classify;
mod limits;
mod response;
mod tables;
#[cfg(test)]
mod tests;
mod wait;

pub(crate) use response::{ErrorResponse, plain_field, redact};
