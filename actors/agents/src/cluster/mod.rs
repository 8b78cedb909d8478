//! Remote workers. A server lends assignments, and an [`RemoteWorkerHost`] borrows them.
//!
//! The work queue carries only offers, each an attempt number. A worker that pulls one claims it
//! from the server (`reception`). The two then share a `line` for that attempt, over which the
//! run's requests go from an `errand` on the worker to a `proxy` on the server. Once an attempt is
//! over, for whatever reason, the server refuses all that bears its number.

mod errand;
mod line;
mod outpost;
mod proxy;
mod reception;
mod seats;
mod wire;

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::ports::Broker;
pub use outpost::RemoteWorkerHost;
pub(crate) use reception::ClusterServer;
pub use reception::ClusterStatus;
pub use wire::{PROTOCOL, Sighting, look_for_server};

#[derive(Clone)]
pub struct Cluster {
    pub broker: Arc<dyn Broker>,
    /// How long either side may go unheard before the other gives it up.
    pub patience: Duration,
}

/// How often each side shows that it is alive.
fn beat(patience: Duration) -> Duration {
    patience / 5
}
