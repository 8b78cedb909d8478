//! The state that the Slack connection, chat turns and reports share. It survives config reloads.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::lock;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use utoipa::ToSchema;

use super::{active_threads::ActiveThreads, api::Api, settings::SlackSettings};
use crate::settings::ConfigSnapshot;

const MAX_EPHEMERAL_IN_FLIGHT: usize = 16;

/// The settings that a config reload replaces.
pub struct BotSettings {
    pub settings: SlackSettings,
    pub current: Arc<ConfigSnapshot>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[schema(as = SlackCondition)]
pub struct ConnectionStatus {
    pub connected: bool,
    /// The name of the workspace, once Slack has accepted the bot token.
    pub workspace: Option<String>,
    /// The most recent error. It stays after the problem has been resolved.
    pub last_error: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
}

pub struct Bot {
    pub runtime: Runtime,
    pub api: Api,
    pub threads: ActiveThreads,
    pub status: Mutex<ConnectionStatus>,
    /// Limits the ephemeral messages in flight, because any Slack user can trigger them.
    pub ephemeral_permits: Semaphore,
    /// This lock is held while an approval is posted, because two reports may contain the same
    /// approval.
    pub approval_lock: tokio::sync::Mutex<()>,
    config: Mutex<Arc<BotSettings>>,
    /// Dropping this guard closes the connection.
    connection: Mutex<Option<DropGuard>>,
}

impl Bot {
    pub fn new(runtime: Runtime, config: Arc<BotSettings>) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            api: Api::new(config.settings.login.clone()),
            threads: ActiveThreads::default(),
            status: Mutex::default(),
            ephemeral_permits: Semaphore::new(MAX_EPHEMERAL_IN_FLIGHT),
            approval_lock: Default::default(),
            config: Mutex::new(config),
            connection: Mutex::default(),
        })
    }

    /// Applies new settings. If a new connection is needed, this closes the old one and returns the
    /// token that will stop the new one.
    pub fn configure(&self, config: Arc<BotSettings>) -> Option<CancellationToken> {
        let before = std::mem::replace(&mut *lock(&self.config), config.clone());
        if self.is_enabled() && before.settings.login == config.settings.login {
            return None;
        }
        self.api.set_login(config.settings.login.clone());
        let stop = CancellationToken::new();
        *lock(&self.connection) = Some(stop.clone().drop_guard());
        *lock(&self.status) = ConnectionStatus::default();
        Some(stop)
    }

    pub fn disconnect(&self) {
        lock(&self.connection).take();
    }

    pub fn is_enabled(&self) -> bool {
        lock(&self.connection).is_some()
    }

    pub fn config(&self) -> Arc<BotSettings> {
        lock(&self.config).clone()
    }

    /// Records an error for the status route, and logs it unless it repeats the previous one.
    pub fn record_error(&self, error: impl ToString) {
        let (error, mut status) = (error.to_string(), lock(&self.status));
        if status.last_error.as_ref() != Some(&error) {
            tracing::warn!("Slack: {error}");
        }
        (status.last_error, status.last_error_at) = (Some(error), Some(Utc::now()));
    }
}
