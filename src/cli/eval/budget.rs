//! One budget that is shared by many jobs. Each job gets a share, which the server enforces, and
//! the shares of running jobs never add up to more than is left.

use ghostswarm_protocol::{Budget, Usage, Usd};

/// Jobs run concurrently only if each share is this many times the highest cost so far. A job that
/// runs out of its share is money lost, and a hard task can cost many times as much as an easy one.
const SHARE_FACTOR: u64 = 50;

/// One limit, in tokens or billionths of a dollar.
#[derive(Default)]
struct Account {
    limit: Option<u64>,
    spent: u64,
    held: u64,
    max_cost: Option<u64>,
}

impl Account {
    fn free(&self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.spent).saturating_sub(self.held))
    }

    fn affordable_shares(&self) -> u64 {
        match (self.free(), self.max_cost) {
            (None, _) => u64::MAX,
            (Some(_), None) => 0,
            (Some(free), Some(max_cost)) => free / max_cost.max(1).saturating_mul(SHARE_FACTOR),
        }
    }
}

pub struct Share {
    pub budget: Budget,
    /// Whether the share is all of the remaining budget. If such a job runs out, the evaluation
    /// ends.
    pub is_all: bool,
}

pub struct SharedBudget {
    accounts: [Account; 2],
    in_flight: usize,
}

fn amounts(budget: Budget) -> [Option<u64>; 2] {
    [budget.tokens, budget.usd.map(|usd| usd.0)]
}

impl SharedBudget {
    pub fn new(budget: Budget) -> Self {
        Self {
            accounts: amounts(budget).map(|limit| Account { limit, ..Account::default() }),
            in_flight: 0,
        }
    }

    /// Returns the share for the next of up to `jobs` jobs, or `None` if that job must wait for the
    /// running ones.
    pub fn share(&self, jobs: usize, wants_all: bool) -> Option<Share> {
        let affordable =
            self.accounts.iter().map(Account::affordable_shares).min().filter(|_| !wants_all);
        let parts = match affordable.unwrap_or_default().min(jobs as u64) {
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
            account.max_cost = account.max_cost.max((usage.total_tokens > 0).then_some(amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared_budget(tokens: u64) -> SharedBudget {
        SharedBudget::new(Budget { tokens: Some(tokens), ..Budget::default() })
    }

    fn shares(shared_budget: &mut SharedBudget) -> Vec<u64> {
        let take = |jobs| {
            let budget = shared_budget.share(jobs, false)?.budget;
            shared_budget.hold(budget);
            budget.tokens
        };
        (1..=4).rev().map_while(take).collect()
    }

    #[test]
    fn jobs_run_concurrently_only_if_each_gets_a_large_share() {
        assert_eq!(shares(&mut shared_budget(1_000_000)), [1_000_000]);
        for (limit, expected) in
            [(40_100, vec![10_000; 4]), (12_100, vec![6000; 2]), (900, vec![800]), (50, vec![0])]
        {
            let mut shared_budget = shared_budget(limit);
            shared_budget.charge(Usage::of_call(60, 40, None, false));
            assert_eq!(shares(&mut shared_budget), expected);
            assert!(shared_budget.share(4, true).is_none());
        }
    }
}
