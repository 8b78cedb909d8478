//! A rate limiter that spaces out API calls to stay within Slack's limits.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The unit that Slack limits: a method and, for new messages, a channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    method: &'static str,
    channel: Option<String>,
}

impl Lane {
    pub fn of(method: &'static str, channel: Option<&str>) -> Self {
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
pub struct Pace(HashMap<Lane, Instant>);

impl Pace {
    pub fn wait(&self, lane: &Lane, now: Instant) -> Duration {
        self.0.get(lane).map_or(Duration::ZERO, |free| free.saturating_duration_since(now))
    }

    /// Records a call if the bucket allows one now. Otherwise returns how long to wait.
    pub fn take(&mut self, lane: &Lane, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, free| *free > now);
        match self.wait(lane, now) {
            Duration::ZERO => {
                self.close(lane, now + lane.gap());
                Ok(())
            }
            wait => Err(wait),
        }
    }

    pub fn close(&mut self, lane: &Lane, until: Instant) {
        let free = self.0.entry(lane.clone()).or_insert(until);
        *free = until.max(*free);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eager_callers_get_fifty_edits_a_minute_in_all_and_a_post_a_second_in_each_channel() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut granted = |method| {
            let ticks = (0..6000).map(|tick| start + Duration::from_millis(10 * tick));
            let asks = ticks.flat_map(|now| ["C1", "C2"].map(|channel| (now, channel)));
            asks.filter(|(now, channel)| pace.take(&Lane::of(method, Some(channel)), *now).is_ok())
                .count()
        };
        assert_eq!([granted("chat.update"), granted("chat.postMessage")], [50, 120]);
    }

    #[test]
    fn a_retry_after_closes_only_its_own_lane() {
        let (mut pace, now, pause) = (Pace::default(), Instant::now(), Duration::from_secs(30));
        let [edits, posts] = ["chat.update", "chat.postMessage"].map(|call| Lane::of(call, None));
        pace.close(&edits, now + pause);
        assert_eq!([pace.take(&edits, now), pace.take(&posts, now)], [Err(pause), Ok(())]);
        assert_eq!(pace.take(&edits, now + pause), Ok(()));
    }
}
