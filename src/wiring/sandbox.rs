//! Makes the container engine that the sandbox uses.

use std::sync::Arc;

use ghostswarm_adapters::docker::Docker;
use ghostswarm_runs::sandbox::remove_leftovers;

use crate::{config::Config, data_dir::Registration};

/// Returns the engine, and removes in the background the containers that killed commands have left.
pub fn engine(registration: &Registration, config: &Config) -> Arc<Docker> {
    let engine = Arc::new(Docker::new(None));
    for killed in registration.killed.iter().filter(|_| config.sandbox.enabled) {
        let (engine, killed) = (engine.clone(), killed.clone());
        actix::spawn(async move { remove_leftovers(&*engine, &killed).await });
    }
    engine
}
