//! Turns the errors and time-outs of the NATS client into `BrokerError`.

use std::time::Duration;

use ghostswarm_protocol::ports::BrokerError;
use tokio::time::timeout;

pub fn broker_error(error: impl std::fmt::Display) -> BrokerError {
    BrokerError(error.to_string())
}

/// Bounds the time of `work`, because the client's own time-outs do not cover every wait.
pub async fn with_timeout<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(broker_error("NATS did not answer in time")))
}
