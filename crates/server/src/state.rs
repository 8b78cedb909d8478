//! The state that all request handlers share.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_memory::Memory;
use ghostswarm_protocol::{RunView, lock};
use ghostswarm_store::{StoreError, link_secret};
use tokio::sync::OnceCell;

use crate::{settings::ConfigSnapshot, sign_in::SignInCodes, slack::Slack};

pub struct State {
    pub runtime: Runtime,
    pub slack: Slack,
    pub sign_in: SignInCodes,
    current: Mutex<Arc<ConfigSnapshot>>,
    link_secret: OnceCell<[u8; 32]>,
    /// Why the current config file could not be applied, if the last reload failed.
    pub config_error: Mutex<Option<String>>,
    /// When `keep_runs` was first set or last shortened. A run that ended earlier is kept as if it
    /// had ended then.
    pub pruned_since: Mutex<Option<DateTime<Utc>>>,
}

impl State {
    pub fn new(runtime: Runtime, slack: Slack, current: ConfigSnapshot) -> Self {
        let current = Mutex::new(Arc::new(current));
        Self {
            runtime,
            slack,
            sign_in: Default::default(),
            current,
            link_secret: OnceCell::new(),
            config_error: Mutex::default(),
            pruned_since: Mutex::default(),
        }
    }

    /// Returns the settings and keys that are in force now.
    pub fn current(&self) -> Arc<ConfigSnapshot> {
        lock(&self.current).clone()
    }

    /// Applies a reloaded config to the requests that arrive from now on.
    pub fn replace(&self, current: Arc<ConfigSnapshot>) {
        *lock(&self.current) = current;
    }

    /// Returns the key that signs links to files.
    pub(crate) async fn link_secret(&self) -> Result<&[u8; 32], StoreError> {
        let read = || self.runtime.store.read_committed(link_secret::get);
        self.link_secret.get_or_try_init(read).await
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.runtime.services.memory
    }

    /// Sets `expires_at` on a root run that has ended, if `keep_runs` is set.
    pub(crate) fn set_expiry(&self, run: &mut RunView) {
        let keep = self.current().settings.keep_runs.filter(|_| run.id.is_root());
        let since = lock(&self.pruned_since).unwrap_or_else(Utc::now);
        run.expires_at = run.ended_at.zip(keep).map(|(ended, keep)| ended.max(since) + keep);
    }
}
