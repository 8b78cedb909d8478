//! The HTTP API. Handlers turn requests into work for the runtime, and hold no logic of their own.

mod batches;
mod body;
mod caller;
mod cascades;
mod chat;
mod circadian;
mod conversations;
mod deleted;
mod embeddings;
mod error;
mod evals;
mod event_stream;
mod files;
mod form;
mod goals;
mod headers;
mod jobs;
mod links;
mod mcp;
mod media;
mod memory;
mod messages;
mod metrics;
mod models;
mod openapi;
mod pagination;
mod projects;
mod responses;
mod runs;
mod schedules;
mod server;
mod sign_in;
mod start;
mod status;
mod tools;
mod top_ups;
mod turn;
mod uploads;
mod webhooks;
pub mod worker;

pub use self::{
    body::parse as parse_json,
    headers::{LINKS_HEADER, PERSONAL_HEADER, RUN_HEADER},
    jobs::JobRequest,
    server::serve,
};
pub use crate::sign_in::CODE_LIFETIME;
