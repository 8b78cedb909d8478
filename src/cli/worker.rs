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
use ghostswarm_runs::run::Holders;
use ghostswarm_server::{http, http::worker::WorkerState, keyring::Keyring, telemetry};
use ghostswarm_store::Store;
use serde_json::json;

use super::{
    serve::listen,
    watch::{ConfigFile, Signals},
};
use crate::{
    config::{ClusterSettings, Config, Sources},
    home::{Home, of_commands},
    instance::{engine, keep_cluster, settings},
    wiring::{nodes::Nodes, services::ToolProviders},
};

const LONGEST_HOST_NAME: usize = 40;

#[derive(Args)]
pub struct Worker {
    /// Print the worker's name as JSON
    #[arg(long)]
    json: bool,
}

/// This process's folder, which goes when it does.
struct Scratch(PathBuf);

impl Worker {
    pub async fn run(self, home: Home, sources: Sources) -> Result<()> {
        let mut file = ConfigFile::new(sources.clone());
        let (mut config, cluster) = for_worker(&sources, &file.take()?)?;
        #[cfg(unix)]
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let mut signals = Signals::listen()?;
        let listener = sources.port.map(|_| listen(&config.server)).transpose()?;

        let starting = home.enter()?;
        let presence = starting.as_command()?;
        let scratch = Scratch::make(&home, &presence.holders)?;
        drop(starting);
        let (mut nodes, mut services) = (Nodes::default(), ToolProviders::default());
        let setup = Setup {
            // It stays empty: the server keeps every record.
            store: Store::open(&scratch.0.join("empty.db"))?,
            holders: presence.holders.clone(),
            cores: thread::available_parallelism().map_or(1, Into::into),
            workspaces: scratch.0.clone(),
            engine: engine(&presence, &config),
            documents: Arc::new(Documents),
            command_files: Arc::new(home.clone()),
            clock: Arc::new(chrono::Utc::now),
            instance: presence.instance.clone(),
            cluster: None,
        };
        telemetry::configure(config.traces.as_ref())?;
        let nats = Arc::new(Nats::start(&cluster.nats).await?);
        let runtime = Runtime::start(setup, settings(&config, &mut nodes, &mut services)?).await?;
        let name = fresh_name();
        let outpost = runtime.hire_out(&name, nats, scratch.0.join("files"));
        outpost.resize(config.swarm.workers.0 as usize);
        let keyring = Keyring::new(
            &config.keys.iter().cloned().map(crate::wiring::server::key).collect::<Vec<_>>(),
            &Keyring::default(),
        );
        let state = WorkerState { outpost: outpost.clone(), runtime: runtime.clone(), keyring };
        let url = listener.map(|listener| http::worker::serve(state, listener)).transpose()?;
        self.greet(&name, &config, &cluster, url);

        while let Some(contents) = file.next(&mut signals).await {
            let reload = || -> Result<Config> {
                let (mut new, _) = for_worker(&sources, &contents?)?;
                keep_cluster(&config, &mut new)?;
                let settings = settings(&new, &mut nodes, &mut services)?;
                telemetry::configure(new.traces.as_ref())?;
                runtime.configure(settings);
                outpost.resize(new.swarm.workers.0 as usize);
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
        outpost.drain(cluster.drain).await;
        runtime.shut_down(Duration::ZERO).await;
        telemetry::shut_down().await;
        Ok(())
    }

    fn greet(&self, name: &str, config: &Config, cluster: &ClusterSettings, url: Option<String>) {
        let (workers, nats) = (config.swarm.workers.0, cluster.nats.address());
        let greeting = if self.json {
            json!({"name": name, "workers": workers, "url": url}).to_string()
        } else {
            let health = url.map(|url| format!("\n  Health: {url}/health")).unwrap_or_default();
            format!(
                "ghostswarm worker {name} offers {workers} workers through NATS at {nats}{health}"
            )
        };
        let _ = writeln!(io::stdout(), "{greeting}");
        if config.nodes.is_empty() {
            tracing::warn!("no node is configured, so the small built-in model will answer");
        }
    }
}

fn for_worker(sources: &Sources, file: &[u8]) -> Result<(Config, ClusterSettings), ConfigError> {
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

/// Unique, and fit for a NATS subject.
fn fresh_name() -> String {
    let host = fs::read_to_string("/etc/hostname").or_else(|_| std::env::var("COMPUTERNAME"));
    let host = host.unwrap_or_else(|_| "worker".into());
    let plain = host.chars().take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
    format!("{}-{:08x}", plain.take(LONGEST_HOST_NAME).collect::<String>(), fastrand::u32(..))
}

impl Scratch {
    /// It also removes what killed workers have left.
    fn make(home: &Home, holders: &Holders) -> Result<Self> {
        let own = home.workers().join(holders.own.as_deref().unwrap_or_default());
        let make = || -> io::Result<()> {
            fs::create_dir_all(&own)?;
            for entry in of_commands(&home.workers())? {
                if !holders.alive.iter().any(|alive| entry.file_name() == **alive)
                    && entry.path() != own
                {
                    fs::remove_dir_all(entry.path())?;
                }
            }
            Ok(())
        };
        make().with_context(|| format!("cannot use {}", home.workers().display()))?;
        Ok(Self(own))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
