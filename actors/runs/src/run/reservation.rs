//! A call's hold on its budgets.

use ghostswarm_protocol::Usage;
use tokio::time::Instant;

use super::{actor::Command, ledger::Grant, relay::Keeper};

/// Settles when dropped, so that a call which is cancelled or panics is still paid for.
pub struct Reservation {
    pub grant: Grant,
    number: u64,
    keeper: Keeper,
    started: Option<Instant>,
    spent: Usage,
    step: Option<(String, String)>,
}

/// How a reservation ended.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Settlement {
    pub number: u64,
    pub usage: Usage,
    pub millis: u64,
    /// A path and its result, to commit together with the charge.
    pub step: Option<(String, String)>,
}

impl Reservation {
    pub(super) fn new(number: u64, grant: Grant, keeper: Keeper) -> Self {
        Self { grant, number, keeper, started: None, spent: Usage::default(), step: None }
    }

    /// Sets what the call has cost so far. Its time counts from the first use of this.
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
        self.keeper.send(Command::Settle(Settlement {
            number: self.number,
            usage: self.spent,
            millis,
            step: self.step.take(),
        }));
    }
}
