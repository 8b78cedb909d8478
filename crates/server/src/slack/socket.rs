//! The Socket Mode connection: connecting, acknowledging envelopes and reconnecting.

use std::{
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{SinkExt, StreamExt};
use ghostswarm_net as net;
use ghostswarm_protocol::lock;
use reqwest::{StatusCode, Upgraded, header, redirect::Policy};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream, tungstenite,
    tungstenite::{
        Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::sync::CancellationToken;

use super::{
    api::SlackError,
    bot::Bot,
    envelope::{Envelope, Kind},
    intake, threads,
};

/// A ping is sent after this much silence. After the same time again, the connection counts as
/// dead.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a replaced connection is still read. Slack may use it for about ten seconds after
/// asking for a new one.
const OVERLAP: Duration = Duration::from_secs(30);
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_FRAME_BYTES: usize = 4 << 20;

struct Connection {
    socket: WebSocketStream<Upgraded>,
    /// The id of the app's own user.
    me: String,
}

/// Keeps a connection open until the future is dropped. `stop` ends the tasks that still read
/// replaced connections.
pub async fn stay_connected(bot: Arc<Bot>, stop: CancellationToken) {
    let mut delays = reconnect_delays();
    loop {
        let began = Instant::now();
        match serve(&bot).await {
            Ok(mut old) => {
                let bot = bot.clone();
                let drain = async move { while old.listen(&bot).await.is_ok() {} };
                actix::spawn(stop.clone().run_until_cancelled_owned(timeout(OVERLAP, drain)));
            }
            Err(error) => bot.record_error(error),
        }
        lock(&bot.status).connected = false;
        if began.elapsed() > MAX_DELAY {
            delays = reconnect_delays();
        }
        sleep(delays.next().unwrap_or(MAX_DELAY)).await;
    }
}

/// The first reconnect is immediate. Later delays double from one second up to `MAX_DELAY`, and
/// each is shortened at random by up to half.
fn reconnect_delays() -> impl Iterator<Item = Duration> {
    let backoff = ExponentialBuilder::new().with_max_delay(MAX_DELAY).without_max_times();
    iter::once(Duration::ZERO)
        .chain(backoff.build())
        .map(|delay| delay.mul_f64(1.0 - fastrand::f64() / 2.0))
}

/// Opens a connection and handles its envelopes. Returns the connection when Slack asks for a new
/// one.
async fn serve(bot: &Arc<Bot>) -> Result<Connection, SlackError> {
    let mut connection = Connection::open(bot).await?;
    threads::resume(bot).await?;
    connection.listen(bot).await.map(|()| connection)
}

impl Connection {
    /// Opens a WebSocket. The upgrade goes through reqwest, so it uses the same proxy and
    /// certificates as other requests.
    async fn open(bot: &Bot) -> Result<Self, SlackError> {
        let identity = bot.api.identity().await?;
        lock(&bot.status).workspace = Some(identity.team);
        let (url, key) = (bot.api.socket_url().await?, generate_key());
        let client = net::builder(&url).http1_only().redirect(Policy::none()).build()?;
        let request = client
            .get(url)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);
        let response = timeout(CONNECT_TIMEOUT, request.send()).await.map_err(|_| silent())??;
        let (status, proof) = (response.status(), derive_accept_key(key.as_bytes()));
        let given = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
        if status != StatusCode::SWITCHING_PROTOCOLS || given.is_none_or(|given| *given != *proof) {
            return Err(SlackError::Transient(format!(
                "no WebSocket was opened; the answer was {status}"
            )));
        }
        let config = WebSocketConfig::default().max_message_size(Some(MAX_FRAME_BYTES));
        let stream = response.upgrade().await?;
        let socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
        Ok(Self { socket, me: identity.user_id })
    }

    /// Handles envelopes until the connection fails. Returns `Ok` when Slack asks for a new
    /// connection.
    async fn listen(&mut self, bot: &Arc<Bot>) -> Result<(), SlackError> {
        loop {
            let Ok(envelope) = serde_json::from_str::<Envelope>(&self.next_text().await?) else {
                bot.record_error("a frame that is not in Slack's form was skipped");
                continue;
            };
            match (envelope.r#type, envelope.reason.as_deref()) {
                (Kind::Hello, _) => {
                    tracing::info!("connected to Slack");
                    lock(&bot.status).connected = true;
                }
                (Kind::Disconnect, Some("link_disabled")) => {
                    return Err(SlackError::Permanent(
                        "Socket Mode is off in the app's settings".into(),
                    ));
                }
                (Kind::Disconnect, _) => return Ok(()),
                _ => self.acknowledge(bot, envelope).await?,
            }
        }
    }

    /// Handles and acknowledges an envelope. One that could not be stored is not acknowledged, so
    /// that Slack sends it again.
    async fn acknowledge(&mut self, bot: &Arc<Bot>, envelope: Envelope) -> Result<(), SlackError> {
        let Some(id) = envelope.envelope_id.clone() else { return Ok(()) };
        let mut acknowledgement = json!({"envelope_id": id});
        match intake::handle(bot, &self.me, envelope).await {
            Ok(Some(payload)) => acknowledgement["payload"] = payload,
            Ok(None) => {}
            Err(error) => {
                bot.record_error(error);
                return Ok(());
            }
        }
        self.send(Message::text(acknowledgement.to_string())).await
    }

    async fn next_text(&mut self) -> Result<tungstenite::Utf8Bytes, SlackError> {
        let mut pinged = false;
        loop {
            match timeout(IDLE_TIMEOUT, self.socket.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => return Ok(text),
                Ok(Some(Ok(Message::Close(_))) | None) => {
                    return Err(SlackError::Transient("the connection was closed".into()));
                }
                Ok(Some(Ok(_))) => pinged = false,
                Ok(Some(Err(error))) => return Err(broken(error)),
                Err(_) if pinged => return Err(silent()),
                Err(_) => {
                    self.send(Message::Ping(Default::default())).await?;
                    pinged = true;
                }
            }
        }
    }

    async fn send(&mut self, message: Message) -> Result<(), SlackError> {
        timeout(IDLE_TIMEOUT, self.socket.send(message))
            .await
            .map_err(|_| silent())?
            .map_err(broken)
    }
}

fn silent() -> SlackError {
    SlackError::Transient("the connection fell silent".into())
}

fn broken(error: tungstenite::Error) -> SlackError {
    SlackError::Transient(format!("the connection broke: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reconnecting_is_immediate_at_first_and_then_slows_down() {
        let delays: Vec<_> = reconnect_delays().take(9).collect();
        assert_eq!(delays.len(), 9);
        for (delay, seconds) in delays.into_iter().zip([0, 1, 2, 4, 8, 16, 32, 60, 60]) {
            let full = Duration::from_secs(seconds);
            assert!((full / 2..=full).contains(&delay), "{delay:?} for {full:?}");
        }
    }
}
