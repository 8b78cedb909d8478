//! The budget ledger, which tracks the limits of each API key, end user and run, and decides
//! whether a call fits them all. It is plain arithmetic, with no clock and no storage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::NaiveDate;
use ghostswarm_protocol::{
    Budget, ErrorCode, KeyLimits, Owner, Price, RunError, RunId, Tokens, Usage, Usd,
};
use ghostswarm_store::spend::{Amount, Charge, KeySpend, OwnerDigest, owner_digest};
use serde::{Deserialize, Serialize};

/// A call that could not write this many tokens is refused, as its reply would be of no use.
const MIN_OUTPUT: Tokens = 32;
/// What a call reserves of a key's `daily_time`, and so the longest that it may then take.
const TIME_SLICE_MILLIS: u64 = 10 * 60 * 1000;
const MIN_MILLIS: u64 = 100;
/// Beyond what is `enough` for it, a call takes at most one part in this many of what is free of a
/// shared limit. The default budget then has room for all of a swarm's workers at once.
const SHARES: u64 = 24;

/// What a call asks to reserve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservationRequest {
    pub node: Arc<str>,
    pub model: Arc<str>,
    pub price: Option<Price>,
    /// A high estimate of the prompt's tokens.
    pub prompt: Tokens,
    pub output: Tokens,
    /// An output limit that will do for most replies. The call may get as little as this of a limit
    /// that it shares with other calls, so that those need not wait.
    pub enough: Option<Tokens>,
    /// The number of tokens at which an earlier attempt was cut off, so that this attempt needs
    /// more. It is zero if there was no such attempt.
    pub cut_off_at: Tokens,
    /// Whether the node may bill the whole reservation if the call is dropped.
    pub billed_if_dropped: bool,
}

/// What a call may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub output: Tokens,
    pub time: Option<Duration>,
    /// Whether `output` is less than the call requested, because the budget of the root run or of
    /// the key is nearly spent.
    #[serde(rename = "pinched")]
    pub is_reduced: bool,
    /// Whether `output` is less than the call requested only to leave room for other calls.
    pub is_share: bool,
    /// Whether the root run waits for a top-up when its budget or its key's is spent.
    pub can_wait: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Grant(Grant),
    /// Calls in flight hold the budget. `on_key` says whether the limit is the key's, and so holds
    /// up all its users.
    Wait {
        on_key: bool,
    },
    /// The budget of the root run or of the key is too small for the call.
    Spent(RunError),
    /// The budget is spent, but the root run has lost a call, so it waits for a top-up.
    Pause(RunError),
    /// A child run's own budget is too small, or a limit in dollars meets a node with no price.
    Refuse(RunError),
}

fn amount_of(usage: Usage, millis: u64) -> Amount {
    Amount {
        tokens: usage.counted_tokens(),
        usd: usage.counted_usd().0,
        millis,
        held_tokens: usage.held_tokens,
        held_usd: usage.held_usd.0,
    }
}

/// Adds a charge to `total`, or subtracts it, by applying `op` to each field.
fn apply(total: &mut Amount, charge: &Charge, op: fn(u64, u64) -> u64) {
    *total = combined(*total, amount_of(charge.usage, charge.millis), op);
}

fn combined(total: Amount, change: Amount, op: fn(u64, u64) -> u64) -> Amount {
    Amount {
        tokens: op(total.tokens, change.tokens),
        usd: op(total.usd, change.usd),
        millis: op(total.millis, change.millis),
        held_tokens: op(total.held_tokens, change.held_tokens),
        held_usd: op(total.held_usd, change.held_usd),
    }
}

/// What a key or one of its end users has spent.
#[derive(Debug, Default)]
struct Account {
    day: NaiveDate,
    today: Amount,
    ever: Amount,
    reserved: Amount,
}

impl Account {
    fn spent_on(&self, today: NaiveDate) -> Amount {
        if self.day >= today { self.today } else { Amount::default() }
    }

    fn charge(&mut self, spent: &Charge) {
        if self.day < spent.day {
            (self.day, self.today) = (spent.day, Amount::default());
        }
        if self.day == spent.day {
            apply(&mut self.today, spent, u64::saturating_add);
        }
        apply(&mut self.ever, spent, u64::saturating_add);
    }
}

/// Whose limit a [`Limit`] is.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Child,
    Root,
    User,
    Key,
}

#[derive(Debug)]
struct RunAccount {
    budget: Budget,
    spent: Usage,
    reserved: Amount,
    /// Whether a user can top the run up.
    takes_top_ups: bool,
    /// Whether part of the budget is held for a call that gave no result.
    has_lost_a_call: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Tokens,
    Money,
    Time,
}

impl Unit {
    /// Returns the amount in this unit, and the part of it that is held for calls of unknown cost.
    fn measure(self, amount: Amount) -> (u64, u64) {
        match self {
            Self::Tokens => (amount.tokens, amount.held_tokens),
            Self::Money => (amount.usd, amount.held_usd),
            Self::Time => (amount.millis, 0),
        }
    }
}

/// One limit of a run or a key, and how much of it is used.
struct Limit {
    name: &'static str,
    unit: Unit,
    on_key: bool,
    /// Whether the limit covers the whole tree of runs, as those of a key and a root run do.
    covers_tree: bool,
    max: u64,
    spent: u64,
    /// The part of `spent` that is held for calls of unknown cost.
    held: u64,
    /// What calls in flight may still cost.
    reserved: u64,
}

impl Limit {
    /// Returns the output tokens that `left` allows the request, or for time the milliseconds.
    fn allows(&self, left: u64, request: &ReservationRequest) -> u64 {
        match self.unit {
            Unit::Tokens => left.saturating_sub(request.prompt),
            Unit::Money => request.price.unwrap_or_default().output_for(Usd(left), request.prompt),
            Unit::Time => left,
        }
    }

    fn refusal(&self, request: &ReservationRequest, minimum: u64) -> RunError {
        let show = |amount| match self.unit {
            Unit::Tokens => format!("{amount} tokens"),
            Unit::Money => Usd(amount).to_string(),
            Unit::Time => format!("{:?}", Duration::from_millis(amount)),
        };
        let needed = match self.unit {
            Unit::Tokens => request.prompt + minimum,
            Unit::Money => request.price.unwrap_or_default().of(request.prompt, minimum).0,
            Unit::Time => minimum,
        };
        let left = self.max.saturating_sub(self.spent);
        let mut message = format!(
            "{} of {} has {} left, and the next call needs {}",
            self.name,
            show(self.max),
            show(left),
            show(needed)
        );
        if self.held > 0 {
            message += &format!(
                "; it holds {} for calls of unknown cost, such as those that were cut off",
                show(self.held)
            );
        }
        RunError::new(ErrorCode::BudgetExceeded, message)
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    limits: HashMap<Arc<str>, KeyLimits>,
    keys: HashMap<Arc<str>, Account>,
    /// The users who have spent something on `users_day`, or have a call in flight.
    users: HashMap<Owner, Account>,
    users_day: NaiveDate,
    /// What users had spent on the day of the start, if they were forgotten before it.
    forgotten: HashMap<OwnerDigest, Amount>,
    runs: HashMap<RunId, RunAccount>,
}

impl Ledger {
    pub fn restored(
        spent: Vec<KeySpend>,
        by_user: Vec<(Owner, Amount)>,
        forgotten: HashMap<OwnerDigest, Amount>,
        day: NaiveDate,
    ) -> Self {
        let keys = spent.into_iter().map(|KeySpend { key, today, ever }| {
            (key.into(), Account { day, today, ever, reserved: Amount::default() })
        });
        let users = by_user
            .into_iter()
            .map(|(owner, today)| (owner, Account { day, today, ..Account::default() }));
        Self {
            keys: keys.collect(),
            users: users.collect(),
            users_day: day,
            forgotten,
            ..Self::default()
        }
    }

    /// Sets the keys' limits. A key that is left out keeps its old limits, because they
    /// still apply to its unfinished runs.
    pub fn set_limits(&mut self, limits: HashMap<Arc<str>, KeyLimits>) {
        self.limits.extend(limits);
    }

    pub fn limits(&self, key: &str) -> KeyLimits {
        self.limits.get(key).copied().unwrap_or_default()
    }

    pub fn open(&mut self, run: RunId, budget: Budget, spent: Usage, takes_top_ups: bool) {
        let (reserved, has_lost_a_call) = (Amount::default(), spent.held_tokens > 0);
        let account = RunAccount { budget, spent, reserved, takes_top_ups, has_lost_a_call };
        self.runs.insert(run, account);
    }

    /// Notes that a call in the run's tree was cut off, and that its cost is held.
    pub fn note_lost_call(&mut self, run: &RunId) {
        self.runs.entry(run.root()).and_modify(|account| account.has_lost_a_call = true);
    }

    /// Returns the run's budget, and the tokens and dollars of it that are spent, held or reserved.
    pub fn commitment(&self, run: &RunId) -> Option<(Budget, Tokens, Usd)> {
        let RunAccount { budget, spent, reserved, .. } = self.runs.get(run)?;
        let usd = Usd(spent.counted_usd().0.saturating_add(reserved.usd));
        Some((*budget, spent.counted_tokens() + reserved.tokens, usd))
    }

    pub fn set_budget(&mut self, run: &RunId, budget: Budget) {
        self.runs.entry(run.clone()).and_modify(|account| account.budget = budget);
    }

    /// Whether a limit in dollars applies to the run.
    pub fn needs_price(&self, key: &str, run: &RunId) -> bool {
        let mut accounts = run.lineage().filter_map(|run| self.runs.get(run));
        self.limits(key).on_money() || accounts.any(|account| account.budget.usd.is_some())
    }

    /// Returns how many times `each` fits in what is left to the run.
    pub fn affordable_count(
        &self,
        owner: &Owner,
        run: &RunId,
        each: Usage,
        today: NaiveDate,
    ) -> u64 {
        let times = |limit: Limit| {
            limit.max.saturating_sub(limit.spent).checked_div(match limit.unit {
                Unit::Tokens => each.total_tokens,
                Unit::Money => each.usd.0,
                Unit::Time => 0,
            })
        };
        self.applicable_limits(owner, run, today)
            .into_iter()
            .filter_map(times)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Closes a run's account, and returns what it and its children spent.
    pub fn close(&mut self, run: &RunId) -> Usage {
        self.runs.remove(run).map(|account| account.spent).unwrap_or_default()
    }

    /// Decides how much of a request fits all the limits that apply to the run.
    pub fn decide(
        &self,
        owner: &Owner,
        run: &RunId,
        request: &ReservationRequest,
        today: NaiveDate,
    ) -> Decision {
        let limits = self.applicable_limits(owner, run, today);
        // A root run's own call is the only one under that run's budget.
        let shares = limits
            .iter()
            .filter(|limit| limit.unit != Unit::Time && (limit.on_key || !run.is_root()))
            .map(|limit| {
                let free = limit.max.saturating_sub(limit.spent).saturating_sub(limit.reserved);
                limit.allows(free / SHARES, request).max(request.enough.unwrap_or(Tokens::MAX))
            });
        let share = shares.fold(request.output, Tokens::min);
        let (mut output, mut millis, mut wait) = (share, None, None);
        let mut is_reduced = false;
        let root = run.lineage().last().and_then(|root| self.runs.get(root));
        let pausable_root = root.filter(|root| root.takes_top_ups && root.has_lost_a_call);
        for limit in limits {
            if limit.unit == Unit::Money && request.price.is_none() {
                return Decision::Refuse(RunError::no_price(&request.node));
            }
            let (wanted, minimum) = match limit.unit {
                Unit::Time => (TIME_SLICE_MILLIS, MIN_MILLIS),
                Unit::Tokens | Unit::Money => {
                    (share, share.min(MIN_OUTPUT.max(request.cut_off_at + 1)))
                }
            };
            let left = limit.max.saturating_sub(limit.spent);
            if limit.allows(left, request) < minimum {
                let refusal = limit.refusal(request, minimum);
                return match pausable_root {
                    _ if !limit.covers_tree => Decision::Refuse(refusal),
                    // The calls in flight may be all that the run needs, so it does not pause yet.
                    Some(root) if root.reserved.tokens > 0 => Decision::Wait { on_key: false },
                    Some(_) => Decision::Pause(refusal),
                    None => Decision::Spent(refusal),
                };
            }
            let allowed = limit.allows(left.saturating_sub(limit.reserved), request).min(wanted);
            if allowed < wanted && limit.reserved > 0 {
                wait = wait.max(Some(limit.on_key));
            }
            match limit.unit {
                Unit::Time => millis = Some(allowed),
                Unit::Tokens | Unit::Money if allowed < output => {
                    (output, is_reduced) = (allowed, limit.covers_tree)
                }
                Unit::Tokens | Unit::Money => {}
            }
        }
        match wait {
            Some(on_key) => Decision::Wait { on_key },
            None => {
                let time = millis.map(Duration::from_millis);
                Decision::Grant(Grant {
                    output,
                    time,
                    is_reduced,
                    is_share: output == share && share < request.output,
                    can_wait: pausable_root.is_some(),
                })
            }
        }
    }

    pub fn reserve(&mut self, max_charge: &Charge) {
        self.change_reserved(max_charge, u64::saturating_add);
    }

    /// Releases what `reserve` took, and charges what the call really cost.
    pub fn settle(&mut self, max_charge: &Charge, spent: &Charge) {
        self.change_reserved(max_charge, u64::saturating_sub);
        for run in spent.run.lineage() {
            if let Some(account) = self.runs.get_mut(run) {
                account.spent += spent.usage;
            }
        }
        self.keys.entry(spent.owner.key.clone()).or_default().charge(spent);
        self.users.entry(spent.owner.clone()).or_default().charge(spent);
        if self.users_day < spent.day {
            self.users_day = spent.day;
            self.users.retain(|_, user| user.day >= spent.day || user.reserved.tokens > 0);
        }
    }

    fn change_reserved(&mut self, max_charge: &Charge, op: fn(u64, u64) -> u64) {
        apply(
            &mut self.keys.entry(max_charge.owner.key.clone()).or_default().reserved,
            max_charge,
            op,
        );
        apply(
            &mut self.users.entry(max_charge.owner.clone()).or_default().reserved,
            max_charge,
            op,
        );
        for run in max_charge.run.lineage() {
            if let Some(account) = self.runs.get_mut(run) {
                apply(&mut account.reserved, max_charge, op);
            }
        }
    }

    /// Lists every limit that applies to a run: its own, its ancestors', its user's and its key's.
    fn applicable_limits(&self, owner: &Owner, run: &RunId, today: NaiveDate) -> Vec<Limit> {
        use Unit::{Money, Time, Tokens};
        let mut found = Vec::new();
        let nanos = |usd: Option<Usd>| usd.map(|usd| usd.0);
        let mut add = |name, of, unit: Unit, max: Option<u64>, spent: Amount, reserved: Amount| {
            let ((spent, held), (reserved, _)) = (unit.measure(spent), unit.measure(reserved));
            let (on_key, covers_tree) = (of == Holder::Key, of != Holder::Child);
            let limit = |max| Limit { name, unit, on_key, covers_tree, max, spent, held, reserved };
            found.extend(max.map(limit));
        };
        for (id, account) in run.lineage().filter_map(|run| self.runs.get_key_value(run)) {
            let RunAccount { budget, spent, reserved, .. } = *account;
            let (name, spent) = ("the run's budget", amount_of(spent, 0));
            let of = if id.is_root() { Holder::Root } else { Holder::Child };
            add(name, of, Tokens, budget.tokens, spent, reserved);
            add(name, of, Money, nanos(budget.usd), spent, reserved);
        }
        let (limits, unused) = (self.limits(&owner.key), Account::default());
        let user = self.users.get(owner).unwrap_or(&unused);
        let (of, mut spent, reserved) = (Holder::User, user.spent_on(today), user.reserved);
        if !self.forgotten.is_empty()
            && let Some(earlier) = self.forgotten.get(&owner_digest(owner, today))
        {
            spent = combined(spent, *earlier, u64::saturating_add);
        }
        add("this user's user_daily_tokens", of, Tokens, limits.user_daily_tokens, spent, reserved);
        add("this user's user_daily_usd", of, Money, nanos(limits.user_daily_usd), spent, reserved);

        let key = self.keys.get(&owner.key).unwrap_or(&unused);
        let (of, spent, reserved) = (Holder::Key, key.spent_on(today), key.reserved);
        let daily_millis = limits.daily_time.map(|time| time.as_millis() as u64);
        add("the key's daily_tokens", of, Tokens, limits.daily_tokens, spent, reserved);
        add("the key's daily_usd", of, Money, nanos(limits.daily_usd), spent, reserved);
        add("the key's total_usd", of, Money, nanos(limits.total_usd), key.ever, reserved);
        add("the key's daily_time", of, Time, daily_millis, spent, reserved);
        found
    }
}

#[cfg(test)]
mod tests;
