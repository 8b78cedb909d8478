//! The server's handle to the Slack app, which connects and disconnects as the config changes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::{
    RunError, lock,
    ports::{WebhookError, WebhookRequest, WebhookSender},
};
use ghostswarm_store::slack as queue;
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::{
    address::Address,
    api::SlackError,
    bot::{Bot, BotSettings, ConnectionStatus},
    report::report,
    socket,
};
use crate::settings::ConfigSnapshot;

/// How long a shutdown waits for the last message edits. The next start makes any that are left.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// A handle to the Slack app. It is empty until a config with `[slack]` is applied.
#[derive(Clone, Default)]
pub struct Slack(Arc<OnceLock<Arc<Bot>>>);

#[derive(Serialize, ToSchema)]
pub struct SlackStatus {
    #[serde(flatten)]
    status: ConnectionStatus,
    /// The number of messages that are queued or being answered.
    unanswered: usize,
}

impl Slack {
    /// Applies a config by connecting, reconnecting or disconnecting as needed. Turns in progress
    /// continue.
    pub fn configure(&self, runtime: &Runtime, current: Arc<ConfigSnapshot>) {
        let Some(settings) = current.settings.slack.clone() else { return self.disconnect() };
        let config = Arc::new(BotSettings { settings, current });
        let bot = self.0.get_or_init(|| Bot::new(runtime.clone(), config.clone()));
        if let Some(stop) = bot.configure(config) {
            actix::spawn(
                stop.clone().run_until_cancelled_owned(socket::stay_connected(bot.clone(), stop)),
            );
        }
    }

    /// Returns a webhook sender that posts `slack:` addresses to Slack and passes all others to
    /// `web`.
    pub fn webhook_sender(&self, web: Arc<dyn WebhookSender>) -> Arc<dyn WebhookSender> {
        Arc::new(WebhookRouter { slack: self.clone(), web })
    }

    pub async fn status(&self) -> Result<Option<SlackStatus>, RunError> {
        let Some(bot) = self.bot() else { return Ok(None) };
        let unanswered = bot.runtime.store.read_committed(queue::waiting).await?.len();
        Ok(Some(SlackStatus { status: lock(&bot.status).clone(), unanswered }))
    }

    /// Closes the connection, so that no more messages arrive and no more turns start.
    pub fn disconnect(&self) {
        self.0.get().inspect(|bot| bot.disconnect());
    }

    /// Waits briefly at shutdown, so that turns whose runs were stopped can say so in Slack.
    pub async fn finish(&self) {
        if let Some(bot) = self.0.get() {
            let _ = timeout(SHUTDOWN_TIMEOUT, bot.threads.until_idle()).await;
        }
    }

    fn bot(&self) -> Option<&Arc<Bot>> {
        self.0.get().filter(|bot| bot.is_enabled())
    }
}

/// Sends each webhook message to Slack or over HTTP, depending on its URL.
struct WebhookRouter {
    slack: Slack,
    web: Arc<dyn WebhookSender>,
}

impl WebhookSender for WebhookRouter {
    fn send<'a>(
        &'a self,
        message: WebhookRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<(), WebhookError>> {
        let Some(address) = Address::parse(message.url) else { return self.web.send(message) };
        let send = async move {
            let off = || WebhookError {
                why: "Slack is off, or the server is stopping".into(),
                permanent: false,
            };
            let bot = self.slack.bot().ok_or_else(off)?;
            report(bot, address, message).await.map_err(|error| {
                bot.record_error(&error);
                // Other refusals are retried, because inviting the app or adding a scope can fix
                // them.
                let permanent =
                    matches!(error, SlackError::Permanent(_)) || error.is("is_archived");
                WebhookError { why: error.to_string(), permanent }
            })
        };
        send.boxed_local()
    }
}
