//! One budget over many jobs. Each job carries a share, which the server holds it to, and the
//! shares in flight never add up to more than is left.

use ghostswarm_protocol::{Budget, Usage, Usd};

/// Jobs run side by side only with shares of this many times the dearest so far. A job that its
/// share cuts short is money lost, and a hard task can cost many times an easy one.
const AMPLE: u64 = 50;

/// One limit, in tokens or billionths of a dollar.
#[derive(Default)]
struct Account {
    limit: Option<u64>,
    spent: u64,
    held: u64,
    dearest: Option<u64>,
}

impl Account {
    fn free(&self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.spent).saturating_sub(self.held))
    }

    fn ample_shares(&self) -> u64 {
        match (self.free(), self.dearest) {
            (None, _) => u64::MAX,
            (Some(_), None) => 0,
            (Some(free), Some(dearest)) => free / dearest.max(1).saturating_mul(AMPLE),
        }
    }
}

pub struct Share {
    pub budget: Budget,
    /// It is all that is left, so a job that it starves ends the evaluation.
    pub is_all: bool,
}

pub struct Purse {
    accounts: [Account; 2],
    in_flight: usize,
}

fn amounts(budget: Budget) -> [Option<u64>; 2] {
    [budget.tokens, budget.usd.map(|usd| usd.0)]
}

impl Purse {
    pub fn new(budget: Budget) -> Self {
        Self {
            accounts: amounts(budget).map(|limit| Account { limit, ..Account::default() }),
            in_flight: 0,
        }
    }

    /// The share of the next of up to `jobs` jobs, or `None` if it must wait for those in flight.
    pub fn share(&self, jobs: usize, wants_all: bool) -> Option<Share> {
        let ample = self.accounts.iter().map(Account::ample_shares).min().filter(|_| !wants_all);
        let parts = match ample.unwrap_or_default().min(jobs as u64) {
            0 if self.in_flight > 0 => return None,
            parts => parts.max(1),
        };
        let [tokens, usd] = self.accounts.each_ref().map(|account| Some(account.free()? / parts));
        let budget = Budget { tokens, usd: usd.map(Usd), seconds: None };
        Some(Share { budget, is_all: parts == 1 && self.in_flight == 0 })
    }

    pub fn hold(&mut self, share: Budget) {
        self.in_flight += 1;
        for (account, amount) in self.accounts.iter_mut().zip(amounts(share)) {
            // A job that an earlier run began with no limit may spend anything.
            account.held = account.held.saturating_add(amount.or(account.limit).unwrap_or(0));
        }
    }

    pub fn release(&mut self, share: Budget) {
        self.in_flight -= 1;
        for (account, amount) in self.accounts.iter_mut().zip(amounts(share)) {
            account.held = account.held.saturating_sub(amount.or(account.limit).unwrap_or(0));
        }
    }

    pub fn charge(&mut self, usage: Usage) {
        let amounts = [(usage.total_tokens, usage.held_tokens), (usage.usd.0, usage.held_usd.0)];
        for (account, (amount, held)) in self.accounts.iter_mut().zip(amounts) {
            account.spent = account.spent.saturating_add(amount).saturating_add(held);
            account.dearest = account.dearest.max((usage.total_tokens > 0).then_some(amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn purse(tokens: u64) -> Purse {
        Purse::new(Budget { tokens: Some(tokens), ..Budget::default() })
    }

    fn shares(purse: &mut Purse) -> Vec<u64> {
        let take = |jobs| {
            let budget = purse.share(jobs, false)?.budget;
            purse.hold(budget);
            budget.tokens
        };
        (1..=4).rev().map_while(take).collect()
    }

    #[test]
    fn jobs_run_side_by_side_only_on_ample_shares_of_what_is_left() {
        assert_eq!(shares(&mut purse(1_000_000)), [1_000_000]);
        for (limit, expected) in
            [(40_100, vec![10_000; 4]), (12_100, vec![6000; 2]), (900, vec![800]), (50, vec![0])]
        {
            let mut purse = purse(limit);
            purse.charge(Usage::of_call(60, 40, None, false));
            assert_eq!(shares(&mut purse), expected);
            assert!(purse.share(4, true).is_none());
        }
    }
}
