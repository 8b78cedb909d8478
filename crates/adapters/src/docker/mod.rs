//! Runs the sandbox's containers on a Docker engine, or on Podman.

mod address;
mod build;
mod connect;
mod pipes;
mod pull;
mod spec;
#[cfg(all(test, unix))]
mod tests;

use std::{collections::HashMap, sync::Mutex, time::Duration};

use bollard::{
    errors::Error,
    query_parameters::{
        AttachContainerOptions, CreateContainerOptions, ListContainersOptions,
        RemoveContainerOptions,
    },
};
use futures_util::FutureExt;
use ghostswarm_protocol::{
    lock,
    ports::{ContainerEngine, ContainerSpec, EngineError, EngineReply, Pipes},
};
use tokio::time::{sleep, timeout};

use self::spec::INSTANCE_LABEL;

/// The time limit for one operation. A busy engine can take many seconds to start a container.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const REMOVAL_POLL: Duration = Duration::from_millis(100);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const REMOVAL_RETRIES: u32 = 3;

pub struct Docker {
    /// The engine's address, or `None` to look for it at each connection.
    host: Option<String>,
    /// The client is dropped when the engine goes away, because the engine may come back as another
    /// version.
    client: Mutex<Option<bollard::Docker>>,
}

impl Docker {
    /// Uses `host`, or else the engine that the `docker` command would use. The connection is made
    /// at first use.
    pub fn new(host: Option<String>) -> Self {
        Self { host, client: Mutex::default() }
    }

    async fn client(&self) -> Result<bollard::Docker, EngineError> {
        if let Some(client) = lock(&self.client).clone() {
            return Ok(client);
        }
        let client = connect::connect(&self.address()?).await?;
        *lock(&self.client) = Some(client.clone());
        Ok(client)
    }

    fn address(&self) -> Result<String, EngineError> {
        self.host.clone().map_or_else(address::find, Ok)
    }

    fn request<'a, T>(
        &'a self,
        request: impl AsyncFnOnce(bollard::Docker) -> Result<T, Error> + 'a,
    ) -> EngineReply<'a, T> {
        async move {
            let reply = timeout(REQUEST_TIMEOUT, request(self.client().await?)).await;
            reply.unwrap_or(Err(Error::RequestTimeoutError)).map_err(|error| self.explain(error))
        }
        .boxed_local()
    }

    fn explain(&self, error: Error) -> EngineError {
        match error {
            Error::DockerResponseServerError { message, .. }
            | Error::DockerStreamError { error: message } => EngineError::Refused(message),
            error => {
                *lock(&self.client) = None;
                self.address().map_or_else(|why| why, |at| connect::unreachable(&at, &error))
            }
        }
    }
}

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

impl ContainerEngine for Docker {
    fn has_image<'a>(&'a self, image: &'a str) -> EngineReply<'a, bool> {
        self.request(async move |client| match client.inspect_image(image).await {
            Err(error) if status(&error) == Some(NOT_FOUND) => Ok(false),
            other => other.map(|_| true),
        })
    }

    fn pull<'a>(&'a self, image: &'a str, progress: &'a dyn Fn(u64, u64)) -> EngineReply<'a, ()> {
        async move {
            let client = self.client().await?;
            pull::image(&client, image, progress).await.map_err(|error| self.explain(error))
        }
        .boxed_local()
    }

    fn build<'a>(
        &'a self,
        image: &'a str,
        dockerfile: &'a str,
        progress: &'a dyn Fn(&str),
    ) -> EngineReply<'a, ()> {
        async move {
            let built = build::image(&self.client().await?, image, dockerfile, progress).await;
            built.map_err(|error| self.explain(error))
        }
        .boxed_local()
    }

    fn start<'a>(&'a self, name: &'a str, spec: &'a ContainerSpec) -> EngineReply<'a, Pipes> {
        self.request(async move |client| {
            let named = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
            let body = spec::body(spec, connect::is_podman(&client).await?);
            for warning in client.create_container(Some(named), body).await?.warnings {
                // This is how the engine says that the kernel cannot enforce a limit.
                tracing::warn!(warning, "Docker warns of a sandbox container");
            }
            // Attach before the start, or the container's first output would be lost.
            let streams = AttachContainerOptions {
                stream: true,
                stdin: true,
                stdout: true,
                stderr: true,
                ..Default::default()
            };
            let attached = client.attach_container(name, Some(streams)).await?;
            client.start_container(name, None).await?;
            Ok(pipes::from_attached(attached))
        })
    }

    fn ran_out_of_memory<'a>(&'a self, name: &'a str) -> EngineReply<'a, bool> {
        self.request(async move |client| {
            let state = client.inspect_container(name, None).await?.state;
            Ok(state.and_then(|state| state.oom_killed).unwrap_or(false))
        })
    }

    fn remove<'a>(&'a self, name: &'a str) -> EngineReply<'a, ()> {
        self.request(async move |client| {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            let mut retries = 0..REMOVAL_RETRIES;
            loop {
                match client.remove_container(name, Some(options.clone())).await {
                    Err(error) if status(&error) == Some(NOT_FOUND) => return Ok(()),
                    // Someone else is removing it.
                    Err(error) if status(&error) == Some(CONFLICT) => sleep(REMOVAL_POLL).await,
                    // Podman refuses if the container exits while it is being killed.
                    Err(error) if status(&error).is_some() && retries.next().is_some() => {
                        sleep(REMOVAL_POLL).await;
                    }
                    other => return other,
                }
            }
        })
    }

    fn list<'a>(&'a self, instance: &'a str) -> EngineReply<'a, Vec<String>> {
        self.request(async move |client| {
            let label = format!("{INSTANCE_LABEL}={instance}");
            let filters = Some(HashMap::from([("label".into(), vec![label])]));
            let all = ListContainersOptions { all: true, filters, ..Default::default() };
            let containers = client.list_containers(Some(all)).await?;
            let names = containers.into_iter().filter_map(|container| container.names?.pop());
            Ok(names.map(|name| name.trim_start_matches('/').into()).collect())
        })
    }
}
