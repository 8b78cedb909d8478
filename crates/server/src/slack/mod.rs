//! The Slack app, which uses Socket Mode and starts the same chat runs as the HTTP API.
//!
//! A message passes through `socket`, `intake`, the store, `threads`, `turn` and `reply`, in that
//! order. The results of jobs, goals and schedules come from the `WebhookDispatcher`, through
//! `report`.

mod address;
mod api;
mod approvals;
mod bot;
mod envelope;
mod files;
mod intake;
mod markup;
mod pace;
mod pages;
mod question;
mod reply;
mod report;
mod settings;
mod socket;
mod threads;
mod turn;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::ensure;
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::{RunError, lock, ports::WebhookSender};
use ghostswarm_store::slack as queue;
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

pub use self::{
    address::Address,
    settings::{AllowList, SlackLogin, SlackSettings},
};
use self::{
    api::Api,
    bot::{Bot, Condition, Setup},
    report::Switch,
};
use crate::settings::Current;

/// The scopes that the app needs. They must match `deploy/slack-manifest.json`.
const SCOPES: [&str; 9] = [
    "app_mentions:read",
    "channels:history",
    "chat:write",
    "commands",
    "files:read",
    "files:write",
    "groups:history",
    "im:history",
    "mpim:history",
];
/// How long a shutdown waits for the last message edits. The next start makes any that are left.
const LAST_EDITS: Duration = Duration::from_secs(3);

/// A handle to the Slack app. It is empty until a config with `[slack]` is applied.
#[derive(Clone, Default)]
pub struct Slack(Arc<OnceLock<Arc<Bot>>>);

#[derive(Serialize, ToSchema)]
pub struct SlackStatus {
    #[serde(flatten)]
    condition: Condition,
    /// The number of messages that are queued or being answered.
    unanswered: usize,
}

impl Slack {
    /// Applies a config by connecting, reconnecting or disconnecting as needed. Turns in progress
    /// continue.
    pub fn configure(&self, runtime: &Runtime, current: Arc<Current>) {
        let Some(settings) = current.settings.slack.clone() else { return self.hang_up() };
        let setup = Arc::new(Setup { settings, current });
        self.0.get_or_init(|| Bot::new(runtime.clone(), setup.clone())).configure(setup);
    }

    /// Returns a webhook sender that posts `slack:` addresses to Slack and passes all others to
    /// `web`.
    pub fn beside(&self, web: Arc<dyn WebhookSender>) -> Arc<dyn WebhookSender> {
        Arc::new(Switch { slack: self.clone(), web })
    }

    pub async fn status(&self) -> Result<Option<SlackStatus>, RunError> {
        let Some(bot) = self.bot() else { return Ok(None) };
        let unanswered = bot.runtime.store.peek(queue::waiting).await?.len();
        Ok(Some(SlackStatus { condition: lock(&bot.condition).clone(), unanswered }))
    }

    /// Closes the connection, so that no more messages arrive and no more turns start.
    pub fn hang_up(&self) {
        self.0.get().inspect(|bot| bot.hang_up());
    }

    /// Waits briefly at shutdown, so that turns whose runs were stopped can say so in Slack.
    pub async fn finish(&self) {
        if let Some(bot) = self.0.get() {
            let _ = timeout(LAST_EDITS, bot.threads.until_idle()).await;
        }
    }

    fn bot(&self) -> Option<&Arc<Bot>> {
        self.0.get().filter(|bot| bot.is_on())
    }
}

/// Checks both tokens and the app's scopes. It opens no socket, because that would take events away
/// from a running server.
pub async fn examine(login: &SlackLogin) -> anyhow::Result<String> {
    let api = Api::new(login.clone());
    let identity = api.identity().await?;
    api.socket_url().await?;
    let is_granted = |scope: &&str| {
        identity.scopes.as_ref().is_none_or(|all| all.split(',').any(|one| one.trim() == *scope))
    };
    let missing: Vec<_> = SCOPES.into_iter().filter(|scope| !is_granted(scope)).collect();
    ensure!(
        missing.is_empty(),
        "the app lacks the scopes {}; add them, and install it again",
        missing.join(", ")
    );
    Ok(format!("both tokens work, for @{} in {}", identity.user, identity.team))
}
