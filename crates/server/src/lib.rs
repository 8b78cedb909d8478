//! The interfaces of a running ghostswarm: the HTTP API, the Slack app and the web page, with API
//! keys and telemetry.

pub mod http;
pub mod keyring;
mod page;
pub mod settings;
mod sign_in;
pub mod slack;
pub mod state;
pub mod telemetry;
