//! Finding the engine, and saying what to do when there is none.

use std::{env, error::Error as _, path::PathBuf, time::Duration};

use bollard::{Docker, errors::Error};
use ghostswarm_protocol::ports::EngineError;
use tokio::time::timeout;

/// This is short, because commands wait for the connection before they say whether code can run.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SYSTEM_SOCKET: &str = "/var/run/docker.sock";

pub async fn connect(address: &str) -> Result<Docker, EngineError> {
    let connecting = async { Docker::connect_with_host(address)?.negotiate_version().await };
    let client =
        timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(Error::RequestTimeoutError));
    client.map_err(|error| unreachable(address, &error))
}

/// Returns the system's socket, or else that of rootless Docker or of Docker Desktop.
pub fn local_socket() -> String {
    if cfg!(windows) {
        return "npipe:////./pipe/docker_engine".into();
    }
    let below = |variable, path| env::var_os(variable).map(|root| PathBuf::from(root).join(path));
    let places = [
        Some(SYSTEM_SOCKET.into()),
        below("XDG_RUNTIME_DIR", "docker.sock"),
        below("HOME", ".docker/run/docker.sock"),
    ];
    let socket = places.into_iter().flatten().find(|socket| socket.exists());
    format!("unix://{}", socket.unwrap_or(SYSTEM_SOCKET.into()).display())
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
