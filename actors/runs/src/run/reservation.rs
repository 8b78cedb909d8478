//! The part of its budgets that a model call holds while it is in flight.

use std::sync::Arc;

use ghostswarm_protocol::Usage;
use tokio::time::Instant;

use super::ledger::Grant;

/// Delivers a settlement to the ledger that granted the reservation.
pub(super) type SettlementSink = Arc<dyn Fn(Settlement) + Send + Sync>;

/// Budget that is held for one call. A reservation settles when it is dropped, so a call that is
/// cancelled or panics is still paid for.
pub struct Reservation {
    pub grant: Grant,
    number: u64,
    sink: SettlementSink,
    started: Option<Instant>,
    spent: Usage,
    step: Option<(String, String)>,
}

/// What the call of a reservation really cost.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Settlement {
    pub number: u64,
    pub usage: Usage,
    pub millis: u64,
    /// A step's path and result, which are committed in one transaction with the charge.
    pub step: Option<(String, String)>,
}

impl Reservation {
    pub(super) fn new(number: u64, grant: Grant, sink: SettlementSink) -> Self {
        Self { grant, number, sink, started: None, spent: Usage::default(), step: None }
    }

    /// Sets what the call has cost so far. The first use of this method starts the call's clock.
    pub fn spend(&mut self, usage: Usage) {
        self.started.get_or_insert_with(Instant::now);
        self.spent = usage;
    }

    pub(super) fn settle_with(mut self, path: &str, result: String) {
        self.step = Some((path.to_owned(), result));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let taken = self.started.map(|started| started.elapsed()).unwrap_or_default();
        let millis = self.grant.time.map_or(taken, |allowed| taken.min(allowed)).as_millis() as u64;
        (self.sink)(Settlement {
            number: self.number,
            usage: self.spent,
            millis,
            step: self.step.take(),
        });
    }
}
