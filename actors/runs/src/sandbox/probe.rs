//! Prepares a container engine for use: it connects, removes leftover containers, and pulls or
//! builds the image.

use std::{cell::Cell, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, stream};
use ghostswarm_protocol::ports::{ContainerEngine, EngineError};
use tokio::time::{Instant, sleep};

use super::{
    health::Health,
    image::{BASE_IMAGE, DEFAULT_IMAGE, DOCKERFILE},
};

/// The delays between checks stay short, because a check is cheap and someone who has just started
/// Docker is waiting.
const CHECK_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
const PULL_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(10))
    .with_max_delay(Duration::from_secs(600))
    .without_max_times();
const PROGRESS_LOGGED_EVERY: Duration = Duration::from_secs(3);
const REMOVALS_AT_ONCE: usize = 8;

/// Removes every container of `instance`, whose process must have ended. Other containers are left
/// alone.
pub async fn remove_leftovers(
    engine: &dyn ContainerEngine,
    instance: &str,
) -> Result<(), EngineError> {
    remove_all(engine, engine.list(instance).await?).await
}

async fn remove_all(engine: &dyn ContainerEngine, names: Vec<String>) -> Result<(), EngineError> {
    let removals = stream::iter(&names).map(|name| engine.remove(name));
    removals.buffer_unordered(REMOVALS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

pub(super) struct Probe {
    pub engine: Arc<dyn ContainerEngine>,
    pub instance: String,
    pub image: String,
    /// Containers that are not leftovers. The pool starts no others while a probe runs.
    pub in_use: Vec<String>,
}

impl Probe {
    /// Returns once the engine answers and has the image. Until then, each obstacle is passed to
    /// `report`. If the default image cannot be built but its base is there, returns why.
    pub async fn until_ready(&self, report: impl Fn(Health)) -> Option<String> {
        let mut pull_delays = PULL_BACKOFF.build();
        let mut next_pull = Instant::now();
        let mut pull_failure = String::new();
        for delay in CHECK_BACKOFF.build() {
            match self.check().await {
                Ok(true) => return None,
                Ok(false) if Instant::now() < next_pull => {
                    report(Health::Down(pull_failure.clone()))
                }
                Ok(false) => {
                    pull_failure = match self.obtain(&report).await {
                        Ok(build_failure) => return build_failure,
                        Err(why) => why,
                    };
                    report(Health::Down(pull_failure.clone()));
                    next_pull = Instant::now() + pull_delays.next().unwrap_or_default();
                }
                Err(error) => report(Health::Down(error.to_string())),
            }
            sleep(delay).await;
        }
        None
    }

    /// Removes leftover containers, and returns whether the engine has the image.
    async fn check(&self) -> Result<bool, EngineError> {
        let mut leftovers = self.engine.list(&self.instance).await?;
        leftovers.retain(|name| !self.in_use.contains(name));
        match remove_all(&*self.engine, leftovers).await {
            // One container that is stuck must not keep all code from running.
            Err(EngineError::Refused(why)) => tracing::warn!(why, "a leftover container remains"),
            other => other?,
        }
        self.engine.has_image(&self.image).await
    }

    /// Pulls the image, or builds it if it is the default one. A build that fails is not an error,
    /// because code can still run in the base image.
    async fn obtain(&self, report: &impl Fn(Health)) -> Result<Option<String>, String> {
        if self.image != DEFAULT_IMAGE {
            return self.pull(&self.image, report).await.map(|()| None);
        }
        if self.engine.has_image(BASE_IMAGE).await != Ok(true) {
            self.pull(BASE_IMAGE, report).await?;
        }
        tracing::warn!("building the sandbox's image; this happens once, and code waits for it");
        let progress = |line: &str| {
            tracing::info!(line, "building the sandbox's image");
            report(Health::Building(line.into()));
        };
        progress("starting");
        match self.engine.build(DEFAULT_IMAGE, DOCKERFILE, &progress).await {
            Ok(()) => Ok(None),
            Err(EngineError::Unreachable(why)) => Err(why),
            Err(EngineError::Refused(why)) => Ok(Some(format!(
                "the image {DEFAULT_IMAGE} could not be built ({why}), so code runs in \
                 {BASE_IMAGE}, which lacks pandas, matplotlib and openpyxl. The build needs PyPI, \
                 and is tried again at the next start"
            ))),
        }
    }

    async fn pull(&self, image: &str, report: &impl Fn(Health)) -> Result<(), String> {
        let next_log = Cell::new(Instant::now());
        let progress = |received, total| {
            if Instant::now() >= next_log.get() {
                next_log.set(Instant::now() + PROGRESS_LOGGED_EVERY);
                tracing::info!(image, received, total, "pulling the sandbox's image");
            }
            report(Health::Pulling { image: image.into(), received, total });
        };
        self.engine.pull(image, &progress).await.map_err(|error| {
            format!(
                "the image {image} is missing and cannot be pulled: {error}. Pull or build it \
                 yourself, or set `sandbox.image`"
            )
        })
    }
}
