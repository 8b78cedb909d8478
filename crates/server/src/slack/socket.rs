//! The Socket Mode connection: connecting, acknowledging envelopes and reconnecting.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{SinkExt, StreamExt};
use ghostswarm_net as net;
use ghostswarm_protocol::lock;
use reqwest::{StatusCode, Upgraded, header, redirect::Policy};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::sync::CancellationToken;

use super::{
    api::Fault,
    bot::Bot,
    envelope::{Envelope, Kind},
    intake, threads,
};

/// A ping is sent after this much silence. After the same time again, the connection counts as
/// dead.
const SILENCE: Duration = Duration::from_secs(10);
const OPENING_TIME: Duration = Duration::from_secs(30);
/// How long a replaced connection is still read. Slack may use it for about ten seconds after
/// asking for a new one.
const OVERLAP: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LARGEST_FRAME: usize = 4 << 20;

struct Link {
    socket: WebSocketStream<Upgraded>,
    /// The id of the app's own user.
    me: String,
}

/// Keeps a connection open until the future is dropped. `stop` ends the tasks that still read
/// replaced connections.
pub async fn hold(bot: Arc<Bot>, stop: CancellationToken) {
    let mut pause = Duration::ZERO;
    loop {
        let began = Instant::now();
        match serve(&bot).await {
            Ok(mut old) => {
                let bot = bot.clone();
                let drain = async move { while old.listen(&bot).await.is_ok() {} };
                actix::spawn(stop.clone().run_until_cancelled_owned(timeout(OVERLAP, drain)));
            }
            Err(fault) => bot.note(fault),
        }
        lock(&bot.condition).connected = false;
        if began.elapsed() > LONGEST_PAUSE {
            pause = Duration::ZERO;
        }
        sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        pause = (2 * pause).clamp(Duration::from_secs(1), LONGEST_PAUSE);
    }
}

/// Opens a connection and handles its envelopes. Returns the connection when Slack asks for a new
/// one.
async fn serve(bot: &Arc<Bot>) -> Result<Link, Fault> {
    let mut link = Link::open(bot).await?;
    threads::resume(bot).await?;
    link.listen(bot).await.map(|()| link)
}

impl Link {
    /// Opens a WebSocket. The upgrade goes through reqwest, so it uses the same proxy and
    /// certificates as other requests.
    async fn open(bot: &Bot) -> Result<Self, Fault> {
        let identity = bot.api.identity().await?;
        lock(&bot.condition).workspace = Some(identity.team);
        let (url, key) = (bot.api.socket_url().await?, generate_key());
        let client = net::builder(&url).http1_only().redirect(Policy::none()).build()?;
        let request = client
            .get(url)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);
        let response = timeout(OPENING_TIME, request.send()).await.map_err(|_| silent())??;
        let (status, proof) = (response.status(), derive_accept_key(key.as_bytes()));
        let given = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
        if status != StatusCode::SWITCHING_PROTOCOLS || given.is_none_or(|given| *given != *proof) {
            return Err(Fault::Broken(format!("no WebSocket was opened; the answer was {status}")));
        }
        let config = WebSocketConfig::default().max_message_size(Some(LARGEST_FRAME));
        let stream = response.upgrade().await?;
        let socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
        Ok(Self { socket, me: identity.user_id })
    }

    /// Handles envelopes until the connection fails. Returns `Ok` when Slack asks for a new
    /// connection.
    async fn listen(&mut self, bot: &Arc<Bot>) -> Result<(), Fault> {
        loop {
            let Ok(envelope) = serde_json::from_str::<Envelope>(&self.next_text().await?) else {
                bot.note("a frame that is not in Slack's form was skipped");
                continue;
            };
            match (envelope.r#type, envelope.reason.as_deref()) {
                (Kind::Hello, _) => {
                    tracing::info!("connected to Slack");
                    lock(&bot.condition).connected = true;
                }
                (Kind::Disconnect, Some("link_disabled")) => {
                    return Err(Fault::Unfit("Socket Mode is off in the app's settings".into()));
                }
                (Kind::Disconnect, _) => return Ok(()),
                _ => self.take(bot, envelope).await?,
            }
        }
    }

    /// Handles and acknowledges an envelope. One that could not be stored is not acknowledged, so
    /// that Slack sends it again.
    async fn take(&mut self, bot: &Arc<Bot>, envelope: Envelope) -> Result<(), Fault> {
        let Some(id) = envelope.envelope_id.clone() else { return Ok(()) };
        let mut acknowledgement = json!({"envelope_id": id});
        match intake::take(bot, &self.me, envelope).await {
            Ok(Some(payload)) => acknowledgement["payload"] = payload,
            Ok(None) => {}
            Err(error) => {
                bot.note(error);
                return Ok(());
            }
        }
        self.send(Message::text(acknowledgement.to_string())).await
    }

    async fn next_text(&mut self) -> Result<tungstenite::Utf8Bytes, Fault> {
        let mut pinged = false;
        loop {
            match timeout(SILENCE, self.socket.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => return Ok(text),
                Ok(Some(Ok(Message::Close(_))) | None) => {
                    return Err(Fault::Broken("the connection was closed".into()));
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

    async fn send(&mut self, message: Message) -> Result<(), Fault> {
        timeout(SILENCE, self.socket.send(message)).await.map_err(|_| silent())?.map_err(broken)
    }
}

fn silent() -> Fault {
    Fault::Broken("the connection fell silent".into())
}

fn broken(error: tungstenite::Error) -> Fault {
    Fault::Broken(format!("the connection broke: {error}"))
}
