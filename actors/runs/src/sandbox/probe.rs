//! Getting an engine fit for use: reaching it, clearing it of leftovers, and pulling the image.

use std::{cell::Cell, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use ghostswarm_protocol::ports::{ContainerEngine, EngineError};
use tokio::time::{Instant, sleep};

use super::health::Health;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Looking is cheap, and someone who has just started Docker is waiting.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const FIRST_PULL_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PULL_PAUSE: Duration = Duration::from_secs(600);
const PROGRESS_LOGGED_EVERY: Duration = Duration::from_secs(3);
const REMOVALS_AT_ONCE: usize = 8;

/// Removes every container of an instance that is no longer running, and no other.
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
    /// Returns once the engine answers and has the image. Until then, `report` hears why not.
    pub async fn until_fit(&self, report: impl Fn(Health)) {
        let (mut pause, mut pull_pause) = (FIRST_PAUSE, FIRST_PULL_PAUSE);
        let mut next_pull = Instant::now();
        let mut pull_failure = String::new();
        loop {
            match self.look().await {
                Ok(true) => return,
                Ok(false) if Instant::now() < next_pull => {
                    report(Health::Down(pull_failure.clone()))
                }
                Ok(false) => {
                    let Err(error) = self.pull(&report).await else { return };
                    pull_failure = format!(
                        "the image {} is missing and cannot be pulled: {error}. Pull or build it \
                         yourself, or set `sandbox.image`",
                        self.image
                    );
                    report(Health::Down(pull_failure.clone()));
                    next_pull = Instant::now() + pull_pause;
                    pull_pause = (pull_pause * 2).min(LONGEST_PULL_PAUSE);
                }
                Err(error) => report(Health::Down(error.to_string())),
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the image is there.
    async fn look(&self) -> Result<bool, EngineError> {
        let mut leftovers = self.engine.list(&self.instance).await?;
        leftovers.retain(|name| !self.in_use.contains(name));
        match remove_all(&*self.engine, leftovers).await {
            // One container that is stuck must not keep all code from running.
            Err(EngineError::Refused(why)) => tracing::warn!(why, "a leftover container remains"),
            other => other?,
        }
        self.engine.has_image(&self.image).await
    }

    async fn pull(&self, report: &impl Fn(Health)) -> Result<(), EngineError> {
        let next_log = Cell::new(Instant::now());
        let progress = |received, total| {
            if Instant::now() >= next_log.get() {
                next_log.set(Instant::now() + PROGRESS_LOGGED_EVERY);
                tracing::info!(image = self.image, received, total, "pulling the sandbox's image");
            }
            report(Health::Pulling { image: self.image.clone(), received, total });
        };
        progress(0, 0);
        self.engine.pull(&self.image, &progress).await
    }
}
