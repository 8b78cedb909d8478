//! The broker and the timeout that both sides of a cluster use.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::ports::Broker;

#[derive(Clone)]
pub struct Cluster {
    pub broker: Arc<dyn Broker>,
    /// How long either side may be silent before the other treats it as lost.
    pub lost_after: Duration,
}

/// Returns how often each side must show that it is alive.
pub(super) fn heartbeat_interval(lost_after: Duration) -> Duration {
    lost_after / 5
}
