//! The state that the Slack connection, chat turns and reports share. It survives config reloads.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::lock;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use utoipa::ToSchema;

use super::{api::Api, socket, threads::Threads};
use crate::{settings::Current, slack::SlackSettings};

const WHISPERS_AT_ONCE: usize = 16;

/// The settings that a config reload replaces.
pub struct Setup {
    pub settings: SlackSettings,
    pub current: Arc<Current>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[schema(as = SlackCondition)]
pub struct Condition {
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
    pub threads: Threads,
    pub condition: Mutex<Condition>,
    /// Limits the ephemeral messages in flight, because any Slack user can trigger them.
    pub whispers: Semaphore,
    /// This lock is held while an approval is posted, because two reports may contain the same
    /// approval.
    pub asking: tokio::sync::Mutex<()>,
    setup: Mutex<Arc<Setup>>,
    /// Dropping this guard closes the connection.
    line: Mutex<Option<DropGuard>>,
}

impl Bot {
    pub fn new(runtime: Runtime, setup: Arc<Setup>) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            api: Api::new(setup.settings.login.clone()),
            threads: Threads::default(),
            condition: Mutex::default(),
            whispers: Semaphore::new(WHISPERS_AT_ONCE),
            asking: Default::default(),
            setup: Mutex::new(setup),
            line: Mutex::default(),
        })
    }

    pub fn configure(self: &Arc<Self>, setup: Arc<Setup>) {
        let before = std::mem::replace(&mut *lock(&self.setup), setup.clone());
        if self.is_on() && before.settings.login == setup.settings.login {
            return;
        }
        self.api.log_in(setup.settings.login.clone());
        let stop = CancellationToken::new();
        *lock(&self.line) = Some(stop.clone().drop_guard());
        *lock(&self.condition) = Condition::default();
        actix::spawn(stop.clone().run_until_cancelled_owned(socket::hold(self.clone(), stop)));
    }

    pub fn hang_up(&self) {
        lock(&self.line).take();
    }

    pub fn is_on(&self) -> bool {
        lock(&self.line).is_some()
    }

    pub fn setup(&self) -> Arc<Setup> {
        lock(&self.setup).clone()
    }

    /// Records an error for the status route, and logs it unless it repeats the previous one.
    pub fn note(&self, trouble: impl ToString) {
        let (trouble, mut condition) = (trouble.to_string(), lock(&self.condition));
        if condition.last_error.as_ref() != Some(&trouble) {
            tracing::warn!("Slack: {trouble}");
        }
        (condition.last_error, condition.last_error_at) = (Some(trouble), Some(Utc::now()));
    }
}
