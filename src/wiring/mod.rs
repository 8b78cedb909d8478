//! Turns the config into the settings, models and adapters that the actors and the server use.

mod memory;
mod nodes;
mod runtime;
pub mod sandbox;
pub mod server;
pub mod speech;
mod tools;

pub use self::{nodes::model_client, runtime::Wiring};
