//! A node's circuit breaker, which sends calls to other nodes after repeated failures.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

const FAILURES_TO_OPEN: u32 = 3;
const OPEN_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    Closed,
    Open,
    /// The node gets one trial call, whose result closes or reopens the breaker.
    HalfOpen,
}

#[derive(Debug, Default)]
pub(super) struct Breaker {
    /// The number of consecutive failures.
    pub failures: u32,
    open_until: Option<Instant>,
    trial_in_flight: bool,
}

impl Breaker {
    pub fn state(&self, now: Instant) -> BreakerState {
        match self.open_until {
            None => BreakerState::Closed,
            Some(until) if now < until => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }

    pub fn admits(&self, now: Instant) -> bool {
        match self.state(now) {
            BreakerState::Closed => true,
            BreakerState::Open => false,
            BreakerState::HalfOpen => !self.trial_in_flight,
        }
    }

    /// Records that a call starts, and returns whether it is the half-open breaker's trial call.
    pub fn start(&mut self, now: Instant) -> bool {
        let trial = self.state(now) == BreakerState::HalfOpen && !self.trial_in_flight;
        self.trial_in_flight |= trial;
        trial
    }

    pub fn end_trial(&mut self) {
        self.trial_in_flight = false;
    }

    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    pub fn fail(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= FAILURES_TO_OPEN {
            self.open_until = Some(now + OPEN_FOR);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_failures_in_a_row_open_it_for_a_minute_and_one_trial_decides() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        (0..2).for_each(|_| breaker.fail(now));
        breaker.succeed();
        (0..2).for_each(|_| breaker.fail(now));
        assert!(breaker.admits(now));
        breaker.fail(now);
        assert!(!breaker.admits(now + Duration::from_secs(59)));

        let later = now + OPEN_FOR;
        assert!(breaker.admits(later) && breaker.start(later));
        assert!(!breaker.admits(later), "only one trial at a time");
        breaker.end_trial();
        breaker.fail(later);
        assert_eq!(breaker.state(later), BreakerState::Open);

        assert!(breaker.start(later + OPEN_FOR));
        breaker.succeed();
        assert_eq!(breaker.state(later), BreakerState::Closed);
    }
}
