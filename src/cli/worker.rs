//! `ghostswarm worker`: a runtime with no runs of its own, whose workers serve a server's.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use ghostswarm_adapters::{documents::Documents, nats::Nats};
use ghostswarm_agents::runtime::{Runtime, Setup};
use ghostswarm_protocol::ConfigError;
use ghostswarm_runs::run::Processes;
use ghostswarm_server::{http, http::worker::WorkerState, keyring::Keyring, telemetry};
use ghostswarm_store::Store;
use serde_json::json;

use super::{config_watcher::ConfigWatcher, serve::listen, signals::Signals};
use crate::{
    config::{ClusterSettings, Config, ConfigSources},
    data_dir::{DataDir, command_entries},
    wiring::{Wiring, sandbox, server},
};

const MAX_HOST_NAME_CHARS: usize = 40;

#[derive(Args)]
pub struct Worker {
    /// Print the worker's name as JSON
    #[arg(long)]
    json: bool,
}

/// This process's working folder, which is deleted on drop.
struct ScratchDir(PathBuf);

impl Worker {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let mut file = ConfigWatcher::new(sources.clone());
        let (mut config, cluster) = worker_config(&sources, &file.take()?)?;
        #[cfg(unix)]
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let mut signals = Signals::listen()?;
        let listener = sources.port.map(|_| listen(&config.server)).transpose()?;

        let start_lock = data_dir.lock_for_start()?;
        let registration = start_lock.register_command()?;
        let scratch = ScratchDir::make(&data_dir, &registration.processes)?;
        drop(start_lock);
        let mut wiring = Wiring::default();
        let setup = Setup {
            // A worker's database stays empty, because the server keeps every record.
            store: Store::open(&scratch.0.join("empty.db"))?,
            processes: registration.processes.clone(),
            cores: thread::available_parallelism().map_or(1, Into::into),
            workspaces: scratch.0.clone(),
            engine: sandbox::engine(&registration, &config),
            documents: Arc::new(Documents),
            command_files: Arc::new(data_dir.clone()),
            clock: Arc::new(chrono::Utc::now),
            instance: registration.instance.clone(),
            cluster: None,
        };
        telemetry::configure(config.traces.as_ref())?;
        let nats = Arc::new(Nats::start(&cluster.nats).await?);
        let runtime = Runtime::start(setup, wiring.settings(&config)?).await?;
        let name = unique_name();
        let host = runtime.serve_as_remote_worker(&name, nats, scratch.0.join("files"));
        host.resize(config.swarm.workers.0 as usize);
        let keyring = Keyring::new(
            &config.keys.iter().cloned().map(server::key).collect::<Vec<_>>(),
            &Keyring::default(),
        );
        let state = WorkerState { host: host.clone(), runtime: runtime.clone(), keyring };
        let url = listener.map(|listener| http::worker::serve(state, listener)).transpose()?;
        self.print_banner(&name, &config, &cluster, url);

        while let Some(contents) = file.next(&mut signals).await {
            let reload = || -> Result<Config> {
                let (mut new, _) = worker_config(&sources, &contents?)?;
                new.keep_cluster(&config)?;
                let settings = wiring.settings(&new)?;
                telemetry::configure(new.traces.as_ref())?;
                runtime.configure(settings);
                host.resize(new.swarm.workers.0 as usize);
                Ok(new)
            };
            match reload() {
                Ok(new) => {
                    config = new;
                    tracing::info!("the config is reloaded");
                }
                Err(error) => tracing::error!("the old config stays: {error:#}"),
            }
        }
        tracing::info!("draining; calls in flight end here, and the rest goes to other workers");
        host.drain(cluster.drain).await;
        runtime.shut_down(Duration::ZERO).await;
        telemetry::shut_down().await;
        Ok(())
    }

    fn print_banner(
        &self,
        name: &str,
        config: &Config,
        cluster: &ClusterSettings,
        url: Option<String>,
    ) {
        let (workers, nats) = (config.swarm.workers.0, cluster.nats.address());
        let banner = if self.json {
            json!({"name": name, "workers": workers, "url": url}).to_string()
        } else {
            let health = url.map(|url| format!("\n  Health: {url}/health")).unwrap_or_default();
            format!(
                "ghostswarm worker {name} offers {workers} workers through NATS at {nats}{health}"
            )
        };
        let _ = writeln!(io::stdout(), "{banner}");
        if config.nodes.is_empty() {
            tracing::warn!("no node is configured, so the small built-in model will answer");
        }
    }
}

fn worker_config(
    sources: &ConfigSources,
    file: &[u8],
) -> Result<(Config, ClusterSettings), ConfigError> {
    let mut config = sources.parse(file)?;
    let fault =
        |why: &str| ConfigError(format!("{}: a worker needs {why}", sources.file.display()));
    let cluster = config.cluster.clone().ok_or_else(|| {
        fault("`[cluster]` with the server's `nats_url`, like \"nats://127.0.0.1:4222\"")
    })?;
    if config.swarm.workers.0 == 0 {
        return Err(fault("`swarm.workers` above 0, so it cannot share this file with the server"));
    }
    // The server runs the tools that need these.
    config.memory.enabled = false;
    config.mcp_servers.clear();
    Ok((config, cluster))
}

/// Makes a unique worker name that is valid in a NATS subject.
fn unique_name() -> String {
    let host = fs::read_to_string("/etc/hostname").or_else(|_| std::env::var("COMPUTERNAME"));
    let host = host.unwrap_or_else(|_| "worker".into());
    let plain = host.chars().take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
    format!("{}-{:08x}", plain.take(MAX_HOST_NAME_CHARS).collect::<String>(), fastrand::u32(..))
}

impl ScratchDir {
    /// Creates the folder, and removes those that killed workers have left.
    fn make(data_dir: &DataDir, processes: &Processes) -> Result<Self> {
        let own_dir =
            data_dir.workers().join(processes.command_name.as_deref().unwrap_or_default());
        let make = || -> io::Result<()> {
            fs::create_dir_all(&own_dir)?;
            for entry in command_entries(&data_dir.workers())? {
                if !processes.alive.iter().any(|alive| entry.file_name() == **alive)
                    && entry.path() != own_dir
                {
                    fs::remove_dir_all(entry.path())?;
                }
            }
            Ok(())
        };
        make().with_context(|| format!("cannot use {}", data_dir.workers().display()))?;
        Ok(Self(own_dir))
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
