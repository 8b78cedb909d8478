//! The ways in to a running ghostswarm: HTTP, Slack and the web page, with their keys and telemetry.

pub mod http;
pub mod keyring;
mod page;
pub mod settings;
pub mod slack;
pub mod state;
pub mod telemetry;
