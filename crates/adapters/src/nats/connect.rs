//! Connects to NATS, stays connected, and explains failures.

use std::{sync::Arc, time::Duration};

use async_nats::{ClientError, Event};
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use super::{
    client::Nats,
    error::{broker_error, with_timeout},
    health::Health,
    settings::NatsSettings,
};

const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
const NEEDS_JETSTREAM: &str =
    "it needs JetStream, which `nats-server -js` turns on, and the right to use it";

impl Nats {
    /// Returns at once, and keeps connecting for as long as the process lives.
    pub async fn start(settings: &NatsSettings) -> anyhow::Result<Self> {
        let (health, connected) = (
            Health::new(&settings.address(), Some("it is not connected yet")),
            Arc::new(Notify::new()),
        );
        let on_event = {
            let (health, connected) = (health.clone(), connected.clone());
            move |event| {
                match event {
                    Event::Connected => connected.notify_one(),
                    Event::Disconnected => health.set(Some("the connection is lost".into())),
                    Event::ClientError(ClientError::Other(why)) => {
                        health.set(Some(with_advice(why)))
                    }
                    Event::ServerError(error) => tracing::warn!("NATS reports: {error}"),
                    _ => {}
                }
                std::future::ready(())
            }
        };
        let pause =
            |attempts: usize| MAX_RECONNECT_DELAY * attempts.saturating_sub(1).min(10) as u32 / 10;
        let options = settings.options().await?.retry_on_initial_connect();
        let options = options.reconnect_delay_callback(pause).event_callback(on_event);
        let nats =
            Self::new(options.connect(settings.server_addresses()).await?, &settings.name, health);
        tokio::spawn(nats.clone().maintain_streams(connected));
        Ok(nats)
    }

    /// Creates any missing streams after each connection, because NATS may have restarted.
    async fn maintain_streams(self, connected: Arc<Notify>) {
        loop {
            if self.check_connected().is_ok() {
                let made = with_timeout(SETUP_TIMEOUT, self.0.streams.get()).await;
                let why = made.err().map(|error| format!("{error}; {NEEDS_JETSTREAM}"));
                // If the connection was lost meanwhile, that is the better reason to report, and it
                // is set already.
                if self.check_connected().is_ok() {
                    self.0.health.set(why);
                }
            }
            let _ = timeout(MAX_RECONNECT_DELAY, connected.notified()).await;
        }
    }
}

/// Connects once, for `doctor`, and creates nothing. Also returns the server's version.
pub async fn probe(settings: &NatsSettings) -> anyhow::Result<(Nats, String)> {
    let unusable = |why: String| anyhow::anyhow!("{} cannot be used: {why}", settings.address());
    let connected = settings.options().await?.connect(settings.server_addresses()).await;
    let client = connected.map_err(|error| unusable(with_advice(error.to_string())))?;
    let version = client.server_info().version;
    let nats = Nats::new(client, &settings.name, Health::new(&settings.address(), None));
    // Read the reply as plain JSON, because the client's own type does not fit every version of
    // NATS.
    let account = async {
        let info: Value =
            nats.0.streams.context.request("INFO", &()).await.map_err(broker_error)?;
        info["error"]["description"].as_str().map_or(Ok(()), |why| Err(broker_error(why)))
    };
    let account = with_timeout(SETUP_TIMEOUT, account).await;
    account.map_err(|error| unusable(format!("{error}; {NEEDS_JETSTREAM}")))?;
    Ok((nats, version))
}

/// Adds advice to a connection error. The client reports such errors only as text, and for
/// background attempts that text is very short.
fn with_advice(why: String) -> String {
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
