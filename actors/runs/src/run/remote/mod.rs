//! Running a run's code on a remote worker while the server keeps its records.
//!
//! The worker holds a [`Relay`], the server holds a [`RemoteRunLease`], and they exchange the
//! messages in `wire`. Carrying those messages is up to the cluster.

mod lease;
mod relay;
mod wire;

pub use lease::{AttemptOutcome, RemoteRunLease};
pub use relay::Relay;
pub use wire::{Request, Response, RunSnapshot};
