//! The addresses and credentials with which a process connects to NATS.

use std::{path::PathBuf, str::FromStr, time::Duration};

use async_nats::{ConnectOptions, ServerAddr};
use ghostswarm_net::Secret;
use ghostswarm_protocol::ConfigError;

/// A connection counts as dead after three unanswered pings.
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// The address of one NATS server. It holds no credentials, so it is safe to log.
#[derive(Clone, Debug, PartialEq)]
pub struct NatsAddress(ServerAddr);

impl FromStr for NatsAddress {
    type Err = &'static str;

    /// Parses one entry of `cluster.nats_url`. No error quotes the URL, which may hold a password.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        if url.contains('@') {
            return Err(
                "`cluster.nats_url` may not hold credentials; use `user` and `password_env`, or `token_env`",
            );
        }
        let server = url.trim().parse::<ServerAddr>().ok();
        server.filter(|server| !server.is_websocket() && !server.host().is_empty()).map(Self).ok_or(
            "`cluster.nats_url` must start with nats:// or tls://, like nats://127.0.0.1:4222",
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NatsSettings {
    pub servers: Vec<NatsAddress>,
    pub name: String,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    File(PathBuf),
    Password { user: String, password: Secret },
    Token(Secret),
}

impl NatsSettings {
    pub fn address(&self) -> String {
        let address =
            |NatsAddress(server): &NatsAddress| format!("{}:{}", server.host(), server.port());
        self.servers.iter().map(address).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn server_addresses(&self) -> Vec<ServerAddr> {
        self.servers.iter().map(|server| server.0.clone()).collect()
    }

    pub(super) async fn options(&self) -> Result<ConnectOptions, ConfigError> {
        let mut options = ConnectOptions::new()
            .name("ghostswarm")
            .no_echo()
            // Contact only the configured servers.
            .ignore_discovered_servers()
            .ping_interval(PING_INTERVAL)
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
