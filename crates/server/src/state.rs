//! What all request handlers share.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use ghostswarm_agents::runtime::Runtime;
use ghostswarm_protocol::{RunView, lock};

use crate::{http::sign_in, settings::Current, slack::Slack};

pub struct State {
    pub runtime: Runtime,
    pub slack: Slack,
    pub sign_in: sign_in::SignIn,
    current: Mutex<Arc<Current>>,
    /// Why the config file, as it is now, is not in force.
    pub config_error: Mutex<Option<String>>,
    /// No run counts as older than this.
    pub pruned_since: Mutex<Option<DateTime<Utc>>>,
}

impl State {
    pub fn new(runtime: Runtime, slack: Slack, current: Current) -> Self {
        let current = Mutex::new(Arc::new(current));
        Self {
            runtime,
            slack,
            sign_in: Default::default(),
            current,
            config_error: Mutex::default(),
            pruned_since: Mutex::default(),
        }
    }

    pub fn current(&self) -> Arc<Current> {
        lock(&self.current).clone()
    }

    pub fn replace(&self, current: Arc<Current>) {
        *lock(&self.current) = current;
    }

    /// Gives a run that has ended the time from which it may be deleted, if `keep_runs` sets one.
    pub fn show_expiry(&self, run: &mut RunView) {
        let keep = self.current().settings.keep_runs.filter(|_| run.id.is_root());
        let since = lock(&self.pruned_since).unwrap_or_else(Utc::now);
        run.expires_at = run.ended_at.zip(keep).map(|(ended, keep)| ended.max(since) + keep);
    }
}
