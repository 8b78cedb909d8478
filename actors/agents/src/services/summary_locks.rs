//! One lock for each conversation that is being summarised, so that a summary is paid for only
//! once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use ghostswarm_store::messages::Hash;

#[derive(Default)]
pub(crate) struct SummaryLocks(Mutex<HashMap<Hash, Weak<tokio::sync::Mutex<()>>>>);

impl SummaryLocks {
    pub fn of(&self, conversation: Hash) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = ghostswarm_protocol::lock(&self.0);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&conversation).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(conversation, Arc::downgrade(&lock));
        lock
    }
}
