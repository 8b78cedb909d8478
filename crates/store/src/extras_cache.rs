//! The in-memory counterpart of the `call_extras` table, for chats that are not stored.

use ghostswarm_protocol::Owner;
use hashlink::LinkedHashMap;

const CACHE_BYTES: usize = 32 << 20;

/// Holds entries as JSON, oldest first. The oldest are dropped to stay within [`CACHE_BYTES`].
#[derive(Default)]
pub(super) struct ExtrasCache {
    entries: LinkedHashMap<(Owner, String), String>,
    bytes: usize,
}

impl ExtrasCache {
    pub fn insert(&mut self, key: (Owner, String), json: String) {
        self.bytes += json.len();
        self.bytes -= self.entries.insert(key, json).map_or(0, |replaced| replaced.len());
        while self.bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }

    pub fn get(&self, key: &(Owner, String)) -> Option<&String> {
        self.entries.get(key)
    }

    pub fn remove(&mut self, key: &(Owner, String)) {
        self.bytes -= self.entries.remove(key).map_or(0, |json| json.len());
    }

    pub fn remove_owner(&mut self, owner: &Owner) {
        self.entries.retain(|(entry_owner, _), _| entry_owner != owner);
        self.bytes = self.entries.values().map(String::len).sum();
    }
}
