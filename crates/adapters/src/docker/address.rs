//! Finds the engine's address as the `docker` command does, and then looks for Podman.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ghostswarm_protocol::ports::EngineError;
use serde_json::Value;
use sha2::{Digest, Sha256};

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
const DEFAULT_CONTEXT: &str = "default";

/// Returns `DOCKER_HOST`, else the address of the current Docker context, else a local socket.
pub fn find() -> Result<String, EngineError> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(host);
    }
    let config = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| below("HOME", ".docker"));
    let of_context = config.map(|config| context_host(&config, variable("DOCKER_CONTEXT")));
    Ok(of_context.transpose()?.flatten().unwrap_or_else(local_socket))
}

/// Returns the address of the context that is `named`, or else of the one that `docker context use`
/// chose. The default context has none.
fn context_host(config: &Path, named: Option<String>) -> Result<Option<String>, EngineError> {
    let name = named.or_else(|| json_string(&config.join("config.json"), "/currentContext"));
    let Some(name) = name.filter(|name| !["", DEFAULT_CONTEXT].contains(&name.as_str())) else {
        return Ok(None);
    };
    let folder = config.join("contexts/meta").join(hex::encode(Sha256::digest(&name)));
    json_string(&folder.join("meta.json"), "/Endpoints/docker/Host").map(Some).ok_or_else(|| {
        EngineError::Unreachable(format!(
            "there is no Docker context `{name}`. Choose one with `docker context use`, or set DOCKER_HOST"
        ))
    })
}

/// Returns the first socket that exists: the system's, rootless Docker's, Docker Desktop's or
/// Podman's.
fn local_socket() -> String {
    if cfg!(windows) {
        return "npipe:////./pipe/docker_engine".into();
    }
    let places = [
        Some(SYSTEM_SOCKET.into()),
        below("XDG_RUNTIME_DIR", "docker.sock"),
        below("HOME", ".docker/run/docker.sock"),
        below("XDG_RUNTIME_DIR", "podman/podman.sock"),
        Some("/run/podman/podman.sock".into()),
    ];
    let socket = places.into_iter().flatten().find(|socket| socket.exists());
    format!("unix://{}", socket.unwrap_or(SYSTEM_SOCKET.into()).display())
}

fn json_string(file: &Path, pointer: &str) -> Option<String> {
    let json: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    Some(json.pointer(pointer)?.as_str()?.to_owned())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn below(root: &str, path: &str) -> Option<PathBuf> {
    variable(root).map(|root| Path::new(&root).join(path))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_context_that_the_docker_command_chose_is_followed() {
        let config = tempfile::tempdir().unwrap();
        let docker = |arguments: &str| {
            let mut command = Command::new("docker");
            command.env("DOCKER_CONFIG", config.path()).env_remove("DOCKER_HOST");
            command.args(arguments.split(' ')).output().is_ok_and(|done| done.status.success())
        };
        let host = |named: Option<&str>| context_host(config.path(), named.map(Into::into));
        assert_eq!(host(None).unwrap(), None);
        assert!(host(Some("gone")).unwrap_err().to_string().contains("no Docker context `gone`"));
        if !docker("context create mine --docker host=unix:///mine.sock") {
            return assert!(env::var_os("CI").is_none(), "the docker command is missing");
        }
        assert!(docker("context use mine"));
        assert_eq!(host(None).unwrap().as_deref(), Some("unix:///mine.sock"));
        assert_eq!(host(Some("default")).unwrap(), None);
    }
}
