//! Clients for model servers, with one folder for each API.

mod endpoint;
pub mod openai;

pub use endpoint::{BaseUrl, Endpoint};
