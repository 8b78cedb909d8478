//! The state that the scheduler, the handle and the running sleeps share.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{ErrorCode, Owner, RunError, lock};
use ghostswarm_runs::run::Runs;
use ghostswarm_store::memory::trials;
use tokio::sync::watch;

use super::{
    settings::{CircadianSettings, Clock},
    skill_creation,
};
use crate::services::Services;

pub(super) struct CycleState {
    pub services: Services,
    pub settings: watch::Sender<Arc<CircadianSettings>>,
    /// When a request last started a run.
    pub last_activity: watch::Sender<DateTime<Utc>>,
    /// Sleeps run one at a time, so that together they keep to the day's tokens.
    pub sleep_lock: tokio::sync::Mutex<()>,
    /// Whether a sleep is in the middle of a step.
    pub working: AtomicBool,
    /// The owners whose sleep ran out of tokens or failed, and when each may next sleep
    /// automatically.
    pub cooldowns: Mutex<HashMap<Owner, DateTime<Utc>>>,
    /// Set at shutdown, after which no automatic sleep starts.
    pub closed: AtomicBool,
    clock: Clock,
    /// This is `None` in a command's own runtime, which never sleeps.
    runs: Option<Runs>,
}

impl CycleState {
    pub fn new(
        services: Services,
        runs: Option<Runs>,
        clock: Clock,
        settings: CircadianSettings,
    ) -> Self {
        Self {
            services,
            settings: watch::Sender::new(settings.into()),
            last_activity: watch::Sender::new(clock()),
            sleep_lock: Default::default(),
            working: AtomicBool::new(false),
            cooldowns: Mutex::default(),
            closed: AtomicBool::new(false),
            clock,
            runs,
        }
    }

    pub fn note_activity(&self) {
        self.last_activity.send_replace(self.now());
    }

    /// Returns the owners who have work for a sleep now, may use memory, and are not in a cooldown.
    pub async fn eligible_owners(&self) -> Result<HashSet<Owner>, RunError> {
        let (services, settings, now) = (&self.services, self.settings(), self.now());
        let mut owners: HashSet<_> =
            services.memory.owners_with_backlog().await?.into_iter().collect();
        if settings.may_dream(now) {
            let practising = settings.self_play && services.sandbox.unavailable().is_none();
            owners.extend(services.memory.owners_due_to_dream(now).await?);
            owners.extend(
                services
                    .store
                    .read_committed(move |db| trials::owners(db, now, practising))
                    .await?,
            );
            owners.extend(skill_creation::owners(services).await?);
        }
        let mut cooldowns = lock(&self.cooldowns);
        cooldowns.retain(|_, until| now < *until);
        owners.retain(|owner| settings.keys.contains(&owner.key) && !cooldowns.contains_key(owner));
        Ok(owners)
    }

    pub fn now(&self) -> DateTime<Utc> {
        (self.clock)()
    }

    pub fn settings(&self) -> Arc<CircadianSettings> {
        self.settings.borrow().clone()
    }

    pub fn until_idle(&self) -> Duration {
        let idle = (self.now() - *self.last_activity.borrow()).to_std().unwrap_or_default();
        self.settings().idle_after.saturating_sub(idle)
    }

    pub fn is_idle(&self) -> bool {
        self.settings().enabled
            && self.until_idle().is_zero()
            && !self.closed.load(Ordering::SeqCst)
    }

    pub fn runs(&self) -> Result<&Runs, RunError> {
        self.runs
            .as_ref()
            .ok_or_else(|| RunError::conflict("only a server sleeps; start `ghostswarm serve`"))
    }

    pub fn check_memory_enabled(&self, owner: &Owner) -> Result<(), RunError> {
        self.services.memory.check_enabled()?;
        let why = || {
            RunError::new(
                ErrorCode::MemoryOff,
                "this key has `memory = false`, so it has nothing to sleep on",
            )
        };
        self.settings().keys.contains(&owner.key).then_some(()).ok_or_else(why)
    }
}
