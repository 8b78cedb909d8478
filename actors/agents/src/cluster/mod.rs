//! Remote workers: a `ClusterServer` offers assignments, and a [`RemoteWorkerHost`] runs them.
//!
//! The work queue carries only offers, each an attempt number. A worker that pulls an offer claims
//! it from the server. The two then share a `channel` for that attempt, over which the run's
//! requests go from a `RemoteAttempt` on the worker to a `Proxy` on the server. Once an attempt is
//! over, for whatever reason, the server refuses every message that carries its number.

mod channel;
mod permits;
mod proxy;
mod remote_attempt;
mod server;
mod settings;
mod wire;
mod worker_host;

pub(crate) use server::ClusterServer;
pub use server::ClusterStatus;
pub use settings::Cluster;
pub use wire::{PROTOCOL, ServerProbe, probe_server};
pub use worker_host::RemoteWorkerHost;
