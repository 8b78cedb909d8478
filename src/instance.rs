//! One running ghostswarm: the runtime, the HTTP server in front of it, and its config.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
    thread,
};

use actix_web::{dev::ServerHandle, web::Data};
use anyhow::{Context, Result, anyhow, bail};
use ghostswarm_adapters::{docker::Docker, documents::Documents, nats::Nats, web::Webhooks};
use ghostswarm_agents::{
    circadian::CircadianSettings,
    cluster::Cluster,
    runtime::{Runtime, Settings, Setup},
    schedules::ScheduleSettings,
};
use ghostswarm_net::Secret;
use ghostswarm_runs::{run::RunSettings, sandbox::remove_leftovers};
use ghostswarm_server::{
    http,
    keyring::{KeySettings, Keyring},
    settings::Current,
    slack::Slack,
    state::State,
    telemetry,
};
use ghostswarm_store::Store;

use crate::{
    backup,
    config::{ADMIN, ClusterSettings, Config, Key, Swarm},
    home::{Home, Presence, ServerCard},
    retention,
    wiring::{nodes::Nodes, server, services::ToolProviders},
};

pub struct Instance {
    pub address: SocketAddr,
    pub state: Data<State>,
    pub config: Config,
    home: Home,
    nodes: Nodes,
    services: ToolProviders,
    /// For commands on this machine. It acts as `admin`, or in a command's own runtime as
    /// the one key of its config.
    local_key: Secret,
    http: ServerHandle,
    presence: Presence,
}

impl Instance {
    pub async fn start(
        home: Home,
        presence: Presence,
        mut config: Config,
        listener: TcpListener,
    ) -> Result<Self> {
        let is_server = presence.holders.own.is_none();
        let cores =
            if is_server { thread::available_parallelism().map_or(1, Into::into) } else { 1 };
        let local_key = Secret::random().map_err(|error| anyhow!("cannot make a key: {error}"))?;
        if !is_server {
            // One answer is not worth warming containers for, and the built-in model uses none.
            config.sandbox.warm = 0;
            config.sandbox.enabled &= !config.nodes.is_empty();
            // Remote workers are the server's.
            if config.cluster.take().is_some() && config.swarm.workers.0 == 0 {
                config.swarm.workers = Swarm::default().workers;
            }
        }
        let (mut nodes, mut services) = (Nodes::default(), ToolProviders::default());
        let slack = Slack::default();
        let mut settings = settings(&config, &mut nodes, &mut services)?;
        settings.webhooks = slack.beside(settings.webhooks);
        telemetry::configure(config.traces.as_ref())?;
        let database = home.database();
        let store =
            if is_server { Store::open_for_server(&database) } else { Store::open(&database) }
                .with_context(|| format!("cannot open {}", database.display()))?;
        let keyring =
            Keyring::new(&keys(&config, &home, &local_key, is_server)?, &Keyring::default());
        let engine = engine(&presence, &config);
        let cluster = match &config.cluster {
            Some(ClusterSettings { nats, lost_after, .. }) => {
                Some(Cluster { broker: Arc::new(Nats::start(nats).await?), patience: *lost_after })
            }
            None => None,
        };
        let (holders, instance) = (presence.holders.clone(), presence.instance.clone());
        let runtime = Runtime::start(
            Setup {
                store,
                holders,
                cores,
                workspaces: home.workspaces(),
                engine,
                documents: Arc::new(Documents),
                command_files: Arc::new(home.clone()),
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
            Current { settings: server::settings(&config), keyring },
        ));
        if is_server {
            state.runtime.store.examine();
            backup::sweep(&home.0);
            actix::spawn(retention::enforce(state.clone(), home.clone()));
            state.slack.configure(&state.runtime, state.current());
        }
        let address = listener.local_addr()?;
        let http = http::serve(state.clone(), listener, cores)?;
        Ok(Self { address, state, config, home, nodes, services, local_key, http, presence })
    }

    pub fn card(&self) -> ServerCard {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        ServerCard {
            url: format!("http://{}", SocketAddr::new(ip, self.address.port())),
            key: self.local_key.expose().into(),
        }
    }

    /// Applies all of a new config, or none of it.
    pub fn reconfigure(&mut self, mut config: Config) -> Result<()> {
        let before = self.state.current();
        keep_cluster(&self.config, &mut config)?;
        let keyring =
            Keyring::new(&keys(&config, &self.home, &self.local_key, true)?, &before.keyring);
        let mut settings = settings(&config, &mut self.nodes, &mut self.services)?;
        settings.webhooks = self.state.slack.beside(settings.webhooks);
        telemetry::configure(config.traces.as_ref())?;
        let (old, new) = (&self.config.server, &mut config.server);
        if (&old.host, old.port, &old.cors_origins) != (&new.host, new.port, &new.cors_origins) {
            tracing::warn!(
                "changes to server.host, server.port and server.cors_origins take effect at the next start"
            );
            (new.host, new.port, new.cors_origins) =
                (old.host.clone(), old.port, old.cors_origins.clone());
        }
        // Limits first, so that a new key never works without its own.
        self.state.runtime.configure(settings);
        self.state.replace(Arc::new(Current { settings: server::settings(&config), keyring }));
        self.state.slack.configure(&self.state.runtime, self.state.current());
        self.config = config;
        Ok(())
    }

    /// The one way down. Runs stop first, so that their clients are told why.
    pub async fn shut_down(self) {
        let is_server = self.presence.holders.own.is_none();
        let grace = if is_server { self.config.server.drain.0 } else { Default::default() };
        self.state.slack.hang_up();
        self.state.runtime.shut_down(grace).await;
        tokio::join!(
            self.services.shut_down(),
            self.state.slack.finish(),
            self.http.stop(is_server),
            telemetry::shut_down()
        );
    }
}

/// It removes the containers of commands that were killed.
pub fn engine(presence: &Presence, config: &Config) -> Arc<Docker> {
    let engine = Arc::new(Docker::new(None));
    for killed in presence.killed.iter().filter(|_| config.sandbox.enabled) {
        let (engine, killed) = (engine.clone(), killed.clone());
        actix::spawn(async move { remove_leftovers(&*engine, &killed).await });
    }
    engine
}

pub fn keep_cluster(old: &Config, new: &mut Config) -> Result<()> {
    if old.cluster != new.cluster {
        if old.cluster.is_none() && new.swarm.workers.0 == 0 {
            bail!("`swarm.workers = 0` needs [cluster], which takes effect at the next start");
        }
        tracing::warn!("changes to [cluster] take effect at the next start");
        new.cluster.clone_from(&old.cluster);
    }
    Ok(())
}

pub fn settings(
    config: &Config,
    nodes: &mut Nodes,
    services: &mut ToolProviders,
) -> Result<Settings> {
    let keys = config.keys.iter().map(|key| (key.table.name.as_str().into(), key.table.limits()));
    // Without a table, `admin` still exists, and has no limits.
    let keys = [(ADMIN.into(), Default::default())].into_iter().chain(keys).collect();
    let runs =
        RunSettings { max_runs: config.server.max_runs.0 as usize, budget: config.budget, keys };
    let remembers = |key: &Key| {
        (key.table.name.as_str().into(), config.memory.enabled && key.table.memory != Some(false))
    };
    let schedules = ScheduleSettings {
        per_owner: config.schedules.per_owner.0 as usize,
        keys: [(ADMIN.into(), config.memory.enabled)]
            .into_iter()
            .chain(config.keys.iter().map(remembers))
            .collect(),
    };
    let remembering =
        schedules.keys.iter().filter(|(_, remembers)| **remembers).map(|(key, _)| key.clone());
    Ok(Settings {
        circadian: CircadianSettings { keys: remembering.collect(), ..config.circadian.clone() },
        schedules,
        webhooks: Arc::new(Webhooks::new(&config.web.allow_hosts)),
        runs,
        nodes: nodes.settings(config)?,
        workers: config.swarm.workers.0 as usize,
        sandbox: config.sandbox.clone(),
        memory: services.embedders.settings(config),
        tools: services.settings(config)?,
    })
}

/// The config's keys, the stored one unless the config has its own `admin`, and the local one.
fn keys(
    config: &Config,
    home: &Home,
    local_key: &Secret,
    is_server: bool,
) -> Result<Vec<KeySettings>> {
    let mut local = Key::admin(local_key.clone());
    if !is_server {
        local.table.name =
            config.keys.first().map_or(local.table.name, |key| key.table.name.clone());
        return Ok(vec![server::key(local)]);
    }
    let mut keys = config.keys.clone();
    match config.key(ADMIN) {
        Some(admin) => local.table.admin = admin.table.admin,
        None => keys.extend(home.stored_key()?.map(Key::admin)),
    }
    if keys.is_empty() {
        keys.push(Key::admin(home.make_key()?));
    }
    keys.push(local);
    for key in keys.iter_mut().filter(|key| key.table.name == ADMIN) {
        key.table.personal |= config.personal_admin;
    }
    Ok(keys.into_iter().map(server::key).collect())
}
