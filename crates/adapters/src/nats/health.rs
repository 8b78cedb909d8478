//! Tracks whether NATS can be used.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::lock;

/// Holds the reason why NATS cannot be used now, if there is one. Each change is logged.
#[derive(Clone)]
pub(super) struct Health {
    address: Arc<str>,
    why: Arc<Mutex<Option<String>>>,
}

impl Health {
    pub fn new(address: &str, why: Option<&str>) -> Self {
        Self { address: address.into(), why: Arc::new(Mutex::new(why.map(Into::into))) }
    }

    pub fn get(&self) -> Option<String> {
        lock(&self.why)
            .as_ref()
            .map(|why| format!("NATS at {} cannot be used: {why}", self.address))
    }

    pub fn set(&self, why: Option<String>) {
        if std::mem::replace(&mut *lock(&self.why), why.clone()) != why {
            match self.get() {
                Some(problem) => tracing::warn!("{problem}"),
                None => tracing::info!("connected to NATS at {}", self.address),
            }
        }
    }
}
