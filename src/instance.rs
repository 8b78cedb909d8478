//! One running ghostswarm: the runtime, the HTTP server in front of it, and its config.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
    thread,
};

use actix_web::{dev::ServerHandle, web::Data};
use anyhow::{Context, Result, anyhow};
use ghostswarm_adapters::{documents::Documents, nats::Nats};
use ghostswarm_agents::{
    cluster::Cluster,
    runtime::{Runtime, Setup},
};
use ghostswarm_net::Secret;
use ghostswarm_server::{
    http, keyring::Keyring, settings::ConfigSnapshot, slack::Slack, state::State, telemetry,
};
use ghostswarm_store::Store;

use crate::{
    backup,
    config::{ClusterSettings, Config, Swarm},
    data_dir::{DataDir, Registration, ServerInfo},
    eval_journals, retention,
    wiring::{Wiring, sandbox, server},
};

pub struct Instance {
    pub address: SocketAddr,
    pub state: Data<State>,
    pub config: Config,
    data_dir: DataDir,
    wiring: Wiring,
    /// A random API key with which commands on this machine authenticate. A server treats it as the
    /// key `admin`. A temporary server accepts no other key, and gives it the name of the first key
    /// in the config, if there is one.
    local_key: Secret,
    http: ServerHandle,
    registration: Registration,
}

impl Instance {
    pub async fn start(
        data_dir: DataDir,
        registration: Registration,
        mut config: Config,
        listener: TcpListener,
    ) -> Result<Self> {
        let is_server = registration.processes.command_name.is_none();
        let cores =
            if is_server { thread::available_parallelism().map_or(1, Into::into) } else { 1 };
        let local_key = Secret::random().map_err(|error| anyhow!("cannot make a key: {error}"))?;
        if !is_server {
            // A command gives one answer, which is not worth warming containers for. The built-in
            // model calls no tools, so it needs no sandbox at all.
            config.sandbox.warm = 0;
            config.sandbox.enabled &= !config.nodes.is_empty();
            // Only a server uses remote workers, so a command needs local ones.
            if config.cluster.take().is_some() && config.swarm.workers.0 == 0 {
                config.swarm.workers = Swarm::default().workers;
            }
        }
        let mut wiring = Wiring::default();
        let slack = Slack::default();
        let mut settings = wiring.settings(&config)?;
        settings.webhooks = slack.webhook_sender(settings.webhooks);
        telemetry::configure(config.traces.as_ref())?;
        let database = data_dir.database();
        let store =
            if is_server { Store::open_for_server(&database) } else { Store::open(&database) }
                .with_context(|| format!("cannot open {}", database.display()))?;
        eval_journals::import(&data_dir, &store).await;
        let keyring = Keyring::new(
            &server::keys(&config, &data_dir, &local_key, is_server)?,
            &Keyring::default(),
        );
        let engine = sandbox::engine(&registration, &config);
        let cluster = match &config.cluster {
            Some(ClusterSettings { nats, lost_after, .. }) => Some(Cluster {
                broker: Arc::new(Nats::start(nats).await?),
                lost_after: *lost_after,
            }),
            None => None,
        };
        let (processes, instance) = (registration.processes.clone(), registration.instance.clone());
        let runtime = Runtime::start(
            Setup {
                store,
                processes,
                cores,
                workspaces: data_dir.workspaces(),
                engine,
                documents: Arc::new(Documents),
                command_files: Arc::new(data_dir.clone()),
                clock: Arc::new(chrono::Utc::now),
                instance,
                cluster,
            },
            settings,
        )
        .await?;
        let state = Data::new(State::new(
            runtime,
            slack,
            ConfigSnapshot { settings: server::settings(&config), keyring },
        ));
        if is_server {
            state.runtime.store.check_in_background();
            backup::remove_stale_scratch_dirs(&data_dir.0);
            actix::spawn(retention::enforce(state.clone(), data_dir.clone()));
            state.slack.configure(&state.runtime, state.current());
        }
        let address = listener.local_addr()?;
        let http = http::serve(state.clone(), listener, cores)?;
        Ok(Self { address, state, config, data_dir, wiring, local_key, http, registration })
    }

    pub fn server_info(&self) -> ServerInfo {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        ServerInfo {
            url: format!("http://{}", SocketAddr::new(ip, self.address.port())),
            key: self.local_key.expose().into(),
        }
    }

    /// Applies all of a new config, or none of it.
    pub fn reconfigure(&mut self, mut config: Config) -> Result<()> {
        let before = self.state.current();
        config.keep_cluster(&self.config)?;
        let keyring = Keyring::new(
            &server::keys(&config, &self.data_dir, &self.local_key, true)?,
            &before.keyring,
        );
        let mut settings = self.wiring.settings(&config)?;
        settings.webhooks = self.state.slack.webhook_sender(settings.webhooks);
        telemetry::configure(config.traces.as_ref())?;
        let (old, new) = (&self.config.server, &mut config.server);
        if (&old.host, old.port, &old.cors_origins) != (&new.host, new.port, &new.cors_origins) {
            tracing::warn!(
                "changes to server.host, server.port and server.cors_origins take effect at the next start"
            );
            (new.host, new.port, new.cors_origins) =
                (old.host.clone(), old.port, old.cors_origins.clone());
        }
        // Apply the limits first, so that a new key never works without its limits.
        self.state.runtime.configure(settings);
        self.state
            .replace(Arc::new(ConfigSnapshot { settings: server::settings(&config), keyring }));
        self.state.slack.configure(&self.state.runtime, self.state.current());
        self.config = config;
        Ok(())
    }

    /// Shuts everything down. Runs stop before the HTTP server does, so that their clients are told
    /// why.
    pub async fn shut_down(self) {
        let is_server = self.registration.processes.command_name.is_none();
        let grace = if is_server { self.config.server.drain.0 } else { Default::default() };
        self.state.slack.disconnect();
        self.state.runtime.shut_down(grace).await;
        tokio::join!(
            self.wiring.shut_down(),
            self.state.slack.finish(),
            self.http.stop(is_server),
            telemetry::shut_down()
        );
    }
}
