//! Translates a `ContainerSpec` into Docker's request to create a container.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, ResourcesUlimits,
};
use ghostswarm_protocol::ports::{ContainerSpec, TmpfsMount};

/// The label that tells the containers of one ghostswarm instance from those of others.
pub const INSTANCE_LABEL: &str = "ghostswarm.instance";
const OPEN_FILES: i64 = 4096;
/// The most processes of the sandbox's user, in all containers together. Podman's own default is
/// above the hard limit of many hosts, where no container would start.
const PODMAN_USER_PROCESSES: i64 = 8192;

pub fn body(spec: &ContainerSpec, is_podman: bool) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(spec.image.clone()),
        entrypoint: Some(spec.command.clone()),
        env: Some(spec.environment.clone()),
        user: Some(format!("{0}:{0}", spec.user)),
        working_dir: Some("/".into()),
        labels: Some(HashMap::from([(INSTANCE_LABEL.into(), spec.instance.clone())])),
        open_stdin: Some(true),
        // Input ends with our connection, so the container stops even if we are killed.
        stdin_once: Some(true),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        host_config: Some(limits(spec, is_podman)),
        ..Default::default()
    }
}

fn limits(spec: &ContainerSpec, is_podman: bool) -> HostConfig {
    let memory = i64::try_from(spec.memory).unwrap_or(i64::MAX);
    let ulimit = |name: &str, most| ResourcesUlimits {
        name: Some(name.into()),
        soft: Some(most),
        hard: Some(most),
    };
    let mut ulimits = vec![ulimit("core", 0), ulimit("nofile", OPEN_FILES)];
    ulimits.extend(is_podman.then(|| ulimit("nproc", PODMAN_USER_PROCESSES)));
    HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(true),
        network_mode: (!spec.network).then(|| "none".into()),
        ipc_mode: Some("private".into()),
        memory: Some(memory),
        // This is the limit on memory and swap together, so the container gets no swap.
        memory_swap: Some(memory),
        nano_cpus: Some((spec.cpus * 1e9) as i64),
        pids_limit: Some(spec.processes.into()),
        ulimits: Some(ulimits),
        tmpfs: Some(
            spec.folders.iter().map(|folder| tmpfs(folder, spec.user, is_podman)).collect(),
        ),
        // The command must be process 1, even where the engine adds an init by default.
        init: Some(false),
        // Users' files pass through standard output, and must not stay in the engine's logs.
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    }
}

fn tmpfs(folder: &TmpfsMount, user: u32, is_podman: bool) -> (String, String) {
    let TmpfsMount { path, bytes, entries } = *folder;
    // Podman refuses `uid` and `nr_inodes`. Its `U` gives the folder to the container's user, and
    // the memory limit bounds the number of files.
    let options =
        if is_podman { "U".into() } else { format!("uid={user},gid={user},nr_inodes={entries}") };
    (path.into(), format!("rw,exec,nosuid,nodev,size={bytes},{options}"))
}
