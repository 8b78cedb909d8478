//! Makes calls take turns on a server whose slots share one cache of the size of its window.
//!
//! llama.cpp does that by default. When the calls in flight fill the cache, it fails all of them,
//! and it does not report whether its cache is shared.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::Tokens;
use tokio::{sync::Semaphore, time::Instant};

/// The cache is counted in this many parts, whatever its size.
pub(super) const WHOLE: u32 = 1 << 20;
/// llama.cpp has this many slots, and a shared cache, unless it is given a number of slots.
pub(super) const DEFAULT_SLOTS: usize = 4;
/// For this long after the cache was full, a call is given room for its longest possible reply.
const CAUTIOUS_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Debug)]
pub(super) struct SharedCache {
    /// The parts that no call holds. Calls get them in the order of their arrival.
    pub free: Arc<Semaphore>,
    last_full: Option<Instant>,
}

/// What a call may need of the cache.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub prompt: Tokens,
    pub output_limit: Tokens,
    pub window: Option<Tokens>,
    /// Whether to assume a shared cache before an error has shown one.
    pub assumes_shared: bool,
}

impl Default for SharedCache {
    fn default() -> Self {
        Self { free: Arc::new(Semaphore::new(WHOLE as usize)), last_full: None }
    }
}

impl SharedCache {
    pub fn record_full(&mut self, now: Instant) {
        self.last_full = Some(now);
    }

    /// Returns how many parts a call must hold. Every call holds at least one, so that a call that
    /// needs the whole cache can wait for all others.
    pub fn parts_for(&self, demand: Demand, now: Instant) -> u32 {
        let is_cautious = self.last_full.is_some_and(|full| now < full + CAUTIOUS_FOR);
        let is_shared = self.last_full.is_some() || demand.assumes_shared;
        let Some(window) = demand.window.filter(|window| is_shared && *window > 0) else {
            return if is_cautious { WHOLE } else { 1 };
        };
        let reply = demand.output_limit.min(if is_cautious { window } else { window / 8 });
        let tokens = (demand.prompt + reply).min(window);
        ((u128::from(tokens) * u128::from(WHOLE) / u128::from(window)) as u32).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_take_turns_only_as_far_as_the_cache_is_known_to_need() {
        let (mut cache, now) = (SharedCache::default(), Instant::now());
        let chat =
            Demand { prompt: 700, output_limit: 1700, window: Some(2048), assumes_shared: false };
        let at_once = |cache: &SharedCache, demand, now| WHOLE / cache.parts_for(demand, now);
        assert_eq!(at_once(&cache, chat, now), WHOLE);
        assert_eq!(at_once(&cache, Demand { assumes_shared: true, ..chat }, now), 2);
        cache.record_full(now);
        assert_eq!(at_once(&cache, chat, now), 1);
        assert_eq!(at_once(&cache, Demand { prompt: 400, output_limit: 100, ..chat }, now), 4);
        assert_eq!(at_once(&cache, Demand { prompt: 200, ..chat }, now + CAUTIOUS_FOR), 4);
    }
}
