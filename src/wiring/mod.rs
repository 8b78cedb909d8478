//! Turns the config into the models and adapters that the actors use.

pub mod memory;
pub mod nodes;
pub mod services;
pub mod speech;

pub mod server;
