//! The newest tainted turns of chats that may not be stored. They last as long as the process.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::lock;
use ghostswarm_runs::run::UrlChange;
use ghostswarm_store::taint::Tag;
use hashlink::LinkedHashMap;

const MAX_TAGS: usize = 4096;

#[derive(Default)]
pub(crate) struct UnstoredTurns(Mutex<LinkedHashMap<Tag, Arc<UrlChange>>>);

impl UnstoredTurns {
    pub fn add(&self, tags: Vec<Tag>, urls: UrlChange) {
        let (mut turns, urls) = (lock(&self.0), Arc::new(urls));
        turns.extend(tags.into_iter().map(|tag| (tag, urls.clone())));
        while turns.len() > MAX_TAGS {
            turns.pop_front();
        }
    }

    /// Looks the tags up in order, and returns the URLs of the first turn that is found.
    pub fn find(&self, tags: &[Tag]) -> Option<UrlChange> {
        let turns = lock(&self.0);
        tags.iter().find_map(|tag| turns.get(tag)).map(|urls| UrlChange::clone(urls))
    }
}
