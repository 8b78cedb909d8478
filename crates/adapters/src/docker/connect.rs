//! Connecting to the engine, and saying what to do when there is none.

use std::{error::Error as _, time::Duration};

use bollard::{Docker, errors::Error};
use ghostswarm_protocol::ports::EngineError;
use tokio::time::timeout;

/// This is short, because commands wait for the connection before they say whether code can run.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn connect(address: &str) -> Result<Docker, EngineError> {
    let connecting = async { Docker::connect_with_host(address)?.negotiate_version().await };
    let client =
        timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(Error::RequestTimeoutError));
    client.map_err(|error| unreachable(address, &error))
}

/// Whether the engine is Podman, which serves Docker's API but takes other mount options.
pub async fn is_podman(client: &Docker) -> Result<bool, Error> {
    let components = client.version().await?.components.unwrap_or_default();
    Ok(components.iter().any(|component| component.name == "Podman Engine"))
}

pub fn unreachable(address: &str, error: &Error) -> EngineError {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    let advice = match error {
        Error::UnsupportedURISchemeError { .. } => "Give a unix:// or tcp:// address",
        _ if cause.starts_with("Permission denied") => "Add this user to the group `docker`",
        _ => "Start Docker, or set DOCKER_HOST",
    };
    let address = ghostswarm_net::without_credentials(address);
    EngineError::Unreachable(format!("no Docker engine answers at {address} ({cause}). {advice}"))
}
