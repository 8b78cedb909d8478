//! Connecting to NATS, staying connected, and saying why not.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{ClientError, ConnectOptions, Event, ServerAddr};
use ghostswarm_net::Secret;
use ghostswarm_protocol::{ConfigError, lock};
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use super::{Nats, failed, within};

/// A connection counts as dead after three unanswered pings.
const PING_EVERY: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SET_UP_WITHIN: Duration = Duration::from_secs(10);
const NEEDS_JETSTREAM: &str =
    "it needs JetStream, which `nats-server -js` turns on, and the right to use it";

#[derive(Clone, Debug, PartialEq)]
pub struct NatsSettings {
    /// They hold no credentials.
    pub servers: Vec<ServerAddr>,
    pub name: String,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    File(PathBuf),
    Password { user: String, password: Secret },
    Token(Secret),
}

/// Why NATS cannot be used now. Each change is logged.
#[derive(Clone)]
pub(super) struct Trouble {
    address: Arc<str>,
    why: Arc<Mutex<Option<String>>>,
}

impl Trouble {
    pub fn get(&self) -> Option<String> {
        lock(&self.why)
            .as_ref()
            .map(|why| format!("NATS at {} cannot be used: {why}", self.address))
    }

    fn set(&self, why: Option<String>) {
        if std::mem::replace(&mut *lock(&self.why), why.clone()) != why {
            match self.get() {
                Some(trouble) => tracing::warn!("{trouble}"),
                None => tracing::info!("connected to NATS at {}", self.address),
            }
        }
    }
}

impl NatsSettings {
    pub fn address(&self) -> String {
        let address = |server: &ServerAddr| format!("{}:{}", server.host(), server.port());
        self.servers.iter().map(address).collect::<Vec<_>>().join(", ")
    }

    fn trouble(&self, why: Option<&str>) -> Trouble {
        Trouble { address: self.address().into(), why: Arc::new(Mutex::new(why.map(Into::into))) }
    }

    async fn options(&self) -> Result<ConnectOptions, ConfigError> {
        let mut options = ConnectOptions::new()
            .name("ghostswarm")
            .no_echo()
            // Only what is configured is contacted.
            .ignore_discovered_servers()
            .ping_interval(PING_EVERY)
            .require_tls(self.ca_file.is_some() || self.identity.is_some());
        if let Some(file) = &self.ca_file {
            options = options.add_root_certificates(file.clone());
        }
        if let Some((certificate, key)) = self.identity.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(match &self.credentials {
            None => options,
            Some(Credentials::Token(token)) => options.token(token.expose().into()),
            Some(Credentials::Password { user, password }) => {
                options.user_and_password(user.clone(), password.expose().into())
            }
            Some(Credentials::File(file)) => {
                options.credentials_file(file).await.map_err(|error| {
                    ConfigError(format!("`cluster.credentials_file`, {}: {error}", file.display()))
                })?
            }
        })
    }
}

impl Nats {
    /// Returns at once, and keeps connecting for as long as the process lives.
    pub async fn start(settings: &NatsSettings) -> anyhow::Result<Self> {
        let (trouble, connected) =
            (settings.trouble(Some("it is not connected yet")), Arc::new(Notify::new()));
        let on_event = {
            let (trouble, connected) = (trouble.clone(), connected.clone());
            move |event| {
                match event {
                    Event::Connected => connected.notify_one(),
                    Event::Disconnected => trouble.set(Some("the connection is lost".into())),
                    Event::ClientError(ClientError::Other(why)) => {
                        trouble.set(Some(explained(why)))
                    }
                    Event::ServerError(error) => tracing::warn!("NATS reports: {error}"),
                    _ => {}
                }
                std::future::ready(())
            }
        };
        let pause =
            |attempts: usize| LONGEST_PAUSE * attempts.saturating_sub(1).min(10) as u32 / 10;
        let options = settings.options().await?.retry_on_initial_connect();
        let options = options.reconnect_delay_callback(pause).event_callback(on_event);
        let nats = Self::on(options.connect(&settings.servers).await?, &settings.name, trouble);
        tokio::spawn(nats.clone().set_up(connected));
        Ok(nats)
    }

    /// Makes sure of the streams after each connection, since NATS may have restarted.
    async fn set_up(self, connected: Arc<Notify>) {
        loop {
            if self.check_connected().is_ok() {
                let made = within(SET_UP_WITHIN, self.0.streams.get()).await;
                let why = made.err().map(|error| format!("{error}; {NEEDS_JETSTREAM}"));
                // A connection that was lost meanwhile has a better reason.
                if self.check_connected().is_ok() {
                    self.0.trouble.set(why);
                }
            }
            let _ = timeout(LONGEST_PAUSE, connected.notified()).await;
        }
    }
}

/// Connects once and makes nothing. Also gives the server's version.
pub async fn probe(settings: &NatsSettings) -> anyhow::Result<(Nats, String)> {
    let unusable = |why: String| anyhow::anyhow!("{} cannot be used: {why}", settings.address());
    let connected = settings.options().await?.connect(&settings.servers).await;
    let client = connected.map_err(|error| unusable(explained(error.to_string())))?;
    let version = client.server_info().version;
    let nats = Nats::on(client, &settings.name, settings.trouble(None));
    // Read loosely, since the client's own type for it does not fit every version of NATS.
    let account = async {
        let info: Value = nats.0.streams.context.request("INFO", &()).await.map_err(failed)?;
        info["error"]["description"].as_str().map_or(Ok(()), |why| Err(failed(why)))
    };
    let account = within(SET_UP_WITHIN, account).await;
    account.map_err(|error| unusable(format!("{error}; {NEEDS_JETSTREAM}")))?;
    Ok((nats, version))
}

/// The client reports a failure to connect only in words, and in the background only in a few.
fn explained(why: String) -> String {
    let lower = why.to_lowercase();
    let advice = if lower.contains("authoriz") {
        "check the credentials in `[cluster]`"
    } else if lower.contains("tls") || lower.contains("certificate") {
        "check `cluster.ca_file`, `cert_file` and `key_file`"
    } else {
        "check that it runs, `cluster.nats_url`, and any files for TLS"
    };
    format!("{why}; {advice}")
}
