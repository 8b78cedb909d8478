//! A rate limiter that spaces out API calls to stay within Slack's limits.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The unit that Slack limits: a method and, for new messages, a channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    method: &'static str,
    channel: Option<String>,
}

impl Bucket {
    pub fn new(method: &'static str, channel: Option<&str>) -> Self {
        Self { method, channel: channel.filter(|_| method == "chat.postMessage").map(Into::into) }
    }

    fn gap(&self) -> Duration {
        match self.method {
            "chat.postMessage" => Duration::from_secs(1),
            // Slack's tier 3 allows 50 calls a minute for the whole workspace.
            "chat.update" => Duration::from_millis(1200),
            _ => Duration::ZERO,
        }
    }
}

/// Holds the earliest time of the next call for each bucket.
#[derive(Default)]
pub struct RateLimiter(HashMap<Bucket, Instant>);

impl RateLimiter {
    pub fn wait(&self, bucket: &Bucket, now: Instant) -> Duration {
        self.0.get(bucket).map_or(Duration::ZERO, |free| free.saturating_duration_since(now))
    }

    /// Records a call if the bucket allows one now. Otherwise returns how long to wait.
    pub fn take(&mut self, bucket: &Bucket, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, free| *free > now);
        match self.wait(bucket, now) {
            Duration::ZERO => {
                self.block_until(bucket, now + bucket.gap());
                Ok(())
            }
            wait => Err(wait),
        }
    }

    pub fn block_until(&mut self, bucket: &Bucket, until: Instant) {
        let free = self.0.entry(bucket.clone()).or_insert(until);
        *free = until.max(*free);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eager_callers_get_fifty_edits_a_minute_in_all_and_a_post_a_second_in_each_channel() {
        let (mut limiter, start) = (RateLimiter::default(), Instant::now());
        let mut granted = |method| {
            let ticks = (0..6000).map(|tick| start + Duration::from_millis(10 * tick));
            let asks = ticks.flat_map(|now| ["C1", "C2"].map(|channel| (now, channel)));
            asks.filter(|(now, channel)| {
                limiter.take(&Bucket::new(method, Some(channel)), *now).is_ok()
            })
            .count()
        };
        assert_eq!([granted("chat.update"), granted("chat.postMessage")], [50, 120]);
    }

    #[test]
    fn a_retry_after_blocks_only_its_own_bucket() {
        let (mut limiter, now, pause) =
            (RateLimiter::default(), Instant::now(), Duration::from_secs(30));
        let [edits, posts] =
            ["chat.update", "chat.postMessage"].map(|call| Bucket::new(call, None));
        limiter.block_until(&edits, now + pause);
        assert_eq!([limiter.take(&edits, now), limiter.take(&posts, now)], [Err(pause), Ok(())]);
        assert_eq!(limiter.take(&edits, now + pause), Ok(()));
    }
}
