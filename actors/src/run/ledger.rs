//! The budget tree: key, run, child. Plain arithmetic, with no clock and no storage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::{
    protocol::{Budget, ErrorCode, KeyLimits, Price, RunError, RunId, Tokens, Usage, Usd},
    store::spend::{Charge, KeySpend},
};

/// A call that could not write this many tokens is refused, as its reply would be of no use.
pub const MIN_OUTPUT: Tokens = 32;
/// What a call reserves of a key's `daily_time`, and so the longest that it may then take.
const TIME_SLICE_MILLIS: u64 = 10 * 60 * 1000;
const MIN_MILLIS: u64 = 100;

/// What a call asks to reserve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub node: Arc<str>,
    pub model: Arc<str>,
    pub price: Option<Price>,
    /// A cautious count.
    pub prompt: Tokens,
    pub output: Tokens,
}

/// What a call may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub output: Tokens,
    pub time: Option<Duration>,
    /// It is less than the call wanted, because the root run's budget or the key's is nearly spent.
    pub pinched: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Grant(Grant),
    /// Calls in flight hold the room: those of the whole key, or only of this run's tree.
    Wait {
        on_key: bool,
    },
    /// The root run's budget or the key's has no room for it.
    Spent(RunError),
    Refuse(RunError),
}

#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    tokens: u64,
    usd: u64,
    millis: u64,
}

impl Amount {
    fn of(charge: &Charge) -> Self {
        Self { tokens: charge.usage.total_tokens, usd: charge.usage.usd.0, millis: charge.millis }
    }

    fn combine(&mut self, other: Self, op: fn(u64, u64) -> u64) {
        *self = Self {
            tokens: op(self.tokens, other.tokens),
            usd: op(self.usd, other.usd),
            millis: op(self.millis, other.millis),
        };
    }
}

#[derive(Debug, Default)]
struct KeyAccount {
    day: NaiveDate,
    today: Amount,
    usd_ever: u64,
    held: Amount,
}

#[derive(Debug)]
struct RunAccount {
    budget: Budget,
    spent: Usage,
    held: Amount,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Tokens,
    Money,
    Time,
}

/// One limit, and how much of it is gone.
struct Room {
    name: &'static str,
    unit: Unit,
    on_key: bool,
    /// It covers the whole tree of runs.
    outer: bool,
    limit: u64,
    spent: u64,
    held: u64,
}

impl Room {
    /// The output tokens, or for time the milliseconds, that `left` allows the claim.
    fn allows(&self, left: u64, claim: &Claim) -> u64 {
        match self.unit {
            Unit::Tokens => left.saturating_sub(claim.prompt),
            Unit::Money => claim.price.unwrap_or_default().output_for(Usd(left), claim.prompt),
            Unit::Time => left,
        }
    }

    fn refusal(&self, claim: &Claim, least: u64) -> RunError {
        let show = |amount| match self.unit {
            Unit::Tokens => format!("{amount} tokens"),
            Unit::Money => Usd(amount).to_string(),
            Unit::Time => format!("{:?}", Duration::from_millis(amount)),
        };
        let needed = match self.unit {
            Unit::Tokens => claim.prompt + least,
            Unit::Money => claim.price.unwrap_or_default().of(claim.prompt, least).0,
            Unit::Time => least,
        };
        let left = self.limit.saturating_sub(self.spent);
        let message = format!(
            "{} of {} has {} left, and the next call needs {}",
            self.name,
            show(self.limit),
            show(left),
            show(needed)
        );
        RunError::new(ErrorCode::BudgetExceeded, message)
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    limits: HashMap<Arc<str>, KeyLimits>,
    keys: HashMap<Arc<str>, KeyAccount>,
    runs: HashMap<RunId, RunAccount>,
}

impl Ledger {
    pub fn restored(spent: Vec<KeySpend>, day: NaiveDate) -> Self {
        let keys = spent.into_iter().map(|spent| {
            let today = Amount {
                tokens: spent.tokens_today,
                usd: spent.usd_today.0,
                millis: spent.millis_today,
            };
            (
                spent.key.into(),
                KeyAccount { day, today, usd_ever: spent.usd_ever.0, held: Amount::default() },
            )
        });
        Self { keys: keys.collect(), ..Self::default() }
    }

    /// A key that is left out keeps its limits, which still bind its unfinished runs.
    pub fn set_limits(&mut self, limits: HashMap<Arc<str>, KeyLimits>) {
        self.limits.extend(limits);
    }

    pub fn limits(&self, key: &str) -> KeyLimits {
        self.limits.get(key).copied().unwrap_or_default()
    }

    pub fn open(&mut self, run: RunId, budget: Budget, spent: Usage) {
        self.runs.insert(run, RunAccount { budget, spent, held: Amount::default() });
    }

    pub fn set_budget(&mut self, run: &RunId, budget: Budget) {
        self.runs.entry(run.clone()).and_modify(|account| account.budget = budget);
    }

    /// Whether a limit in dollars applies to the run.
    pub fn needs_price(&self, key: &str, run: &RunId) -> bool {
        let mut accounts = run.lineage().filter_map(|run| self.runs.get(run));
        self.limits(key).on_money() || accounts.any(|account| account.budget.usd.is_some())
    }

    /// How many times `each` fits in what is left to the run.
    pub fn affords(&self, key: &str, run: &RunId, each: Usage, today: NaiveDate) -> u64 {
        let times = |room: Room| {
            room.limit.saturating_sub(room.spent).checked_div(match room.unit {
                Unit::Tokens => each.total_tokens,
                Unit::Money => each.usd.0,
                Unit::Time => 0,
            })
        };
        self.rooms(key, run, today).into_iter().filter_map(times).min().unwrap_or(u64::MAX)
    }

    /// Forgets a run, and gives what it and its children spent.
    pub fn close(&mut self, run: &RunId) -> Usage {
        self.runs.remove(run).map(|account| account.spent).unwrap_or_default()
    }

    pub fn decide(&self, key: &str, run: &RunId, claim: &Claim, today: NaiveDate) -> Decision {
        let (mut output, mut millis, mut wait) = (claim.output, None, None);
        let mut pinched = false;
        for room in self.rooms(key, run, today) {
            if room.unit == Unit::Money && claim.price.is_none() {
                return Decision::Refuse(RunError::no_price(&claim.node));
            }
            let (wanted, least) = match room.unit {
                Unit::Time => (TIME_SLICE_MILLIS, MIN_MILLIS),
                Unit::Tokens | Unit::Money => (claim.output, claim.output.min(MIN_OUTPUT)),
            };
            let left = room.limit.saturating_sub(room.spent);
            if room.allows(left, claim) < least {
                let refusal = room.refusal(claim, least);
                return if room.outer {
                    Decision::Spent(refusal)
                } else {
                    Decision::Refuse(refusal)
                };
            }
            let allowed = room.allows(left.saturating_sub(room.held), claim).min(wanted);
            if allowed < wanted && room.held > 0 {
                wait = wait.max(Some(room.on_key));
            }
            match room.unit {
                Unit::Time => millis = Some(allowed),
                Unit::Tokens | Unit::Money if allowed < output => {
                    (output, pinched) = (allowed, room.outer)
                }
                Unit::Tokens | Unit::Money => {}
            }
        }
        match wait {
            Some(on_key) => Decision::Wait { on_key },
            None => {
                Decision::Grant(Grant { output, time: millis.map(Duration::from_millis), pinched })
            }
        }
    }

    pub fn hold(&mut self, most: &Charge) {
        self.change_held(most, u64::saturating_add);
    }

    /// Gives back what `hold` took, and books what the call really cost.
    pub fn settle(&mut self, most: &Charge, spent: &Charge) {
        self.change_held(most, u64::saturating_sub);
        for run in spent.run.lineage() {
            if let Some(account) = self.runs.get_mut(run) {
                account.spent += spent.usage;
            }
        }
        let key = self.keys.entry(spent.owner.key.clone()).or_default();
        if key.day < spent.day {
            (key.day, key.today) = (spent.day, Amount::default());
        }
        if key.day == spent.day {
            key.today.combine(Amount::of(spent), u64::saturating_add);
        }
        key.usd_ever = key.usd_ever.saturating_add(spent.usage.usd.0);
    }

    fn change_held(&mut self, most: &Charge, op: fn(u64, u64) -> u64) {
        self.keys.entry(most.owner.key.clone()).or_default().held.combine(Amount::of(most), op);
        for run in most.run.lineage() {
            if let Some(account) = self.runs.get_mut(run) {
                account.held.combine(Amount::of(most), op);
            }
        }
    }

    fn rooms(&self, key: &str, run: &RunId, today: NaiveDate) -> Vec<Room> {
        let mut rooms = Vec::new();
        let nanos = |usd: Option<Usd>| usd.map(|usd| usd.0);
        for (id, account) in run.lineage().filter_map(|run| self.runs.get_key_value(run)) {
            let RunAccount { budget, spent, held } = account;
            let (name, on_key, outer) = ("the run's budget", false, id.is_root());
            let mut add = |unit, limit: Option<u64>, spent, held| {
                rooms.extend(limit.map(|limit| Room {
                    name,
                    unit,
                    on_key,
                    outer,
                    limit,
                    spent,
                    held,
                }));
            };
            add(Unit::Tokens, budget.tokens, spent.total_tokens, held.tokens);
            add(Unit::Money, nanos(budget.usd), spent.usd.0, held.usd);
        }
        let mut add = |name, unit, limit: Option<u64>, spent, held| {
            let (on_key, outer) = (true, true);
            rooms.extend(limit.map(|limit| Room { name, unit, on_key, outer, limit, spent, held }));
        };
        let (limits, unused) = (self.limits(key), KeyAccount::default());
        let KeyAccount { day, today: spent, usd_ever, held } =
            self.keys.get(key).unwrap_or(&unused);
        let spent = if *day >= today { *spent } else { Amount::default() };
        let daily_millis = limits.daily_time.map(|time| time.as_millis() as u64);
        add("the key's daily_tokens", Unit::Tokens, limits.daily_tokens, spent.tokens, held.tokens);
        add("the key's daily_usd", Unit::Money, nanos(limits.daily_usd), spent.usd, held.usd);
        add("the key's total_usd", Unit::Money, nanos(limits.total_usd), *usd_ever, held.usd);
        add("the key's daily_time", Unit::Time, daily_millis, spent.millis, held.millis);
        rooms
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::Owner;

    const PRICE: Price = Price { input: Usd(150_000_000), output: Usd(600_000_000) };

    fn day(number: u32) -> NaiveDate {
        NaiveDate::from_ymd_opt(2030, 1, number).unwrap()
    }

    fn claim(prompt: Tokens, output: Tokens) -> Claim {
        Claim { node: "n".into(), model: "m".into(), price: Some(PRICE), prompt, output }
    }

    fn charge(run: &str, prompt: Tokens, output: Tokens) -> Charge {
        let usage = Usage::of_call(prompt, output, Some(PRICE), false);
        Charge {
            run: run.into(),
            owner: Owner::new("k", None),
            day: day(1),
            model: "m".into(),
            usage,
            millis: 0,
        }
    }

    fn ledger(limits: KeyLimits, budget: Budget) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.set_limits([("k".into(), limits)].into());
        ledger.open("job".into(), budget, Usage::default());
        ledger
    }

    fn granted(output: Tokens, pinched: bool) -> Decision {
        Decision::Grant(Grant { output, time: None, pinched })
    }

    #[test]
    fn a_call_waits_for_others_then_shrinks_then_is_refused() {
        let mut ledger =
            ledger(KeyLimits::default(), Budget { tokens: Some(1000), ..Budget::default() });
        let decide =
            |ledger: &Ledger| ledger.decide("k", &"job.b".into(), &claim(100, 500), day(1));
        assert_eq!(decide(&ledger), granted(500, false));
        ledger.hold(&charge("job.a", 100, 500));
        assert_eq!(decide(&ledger), Decision::Wait { on_key: false });
        ledger.settle(&charge("job.a", 100, 500), &charge("job.a", 100, 400));
        assert_eq!(decide(&ledger), granted(400, true));
        ledger.settle(&charge("job.b", 0, 0), &charge("job.b", 100, 280));
        let Decision::Spent(error) = decide(&ledger) else { panic!("not refused") };
        assert_eq!(
            error.message,
            "the run's budget of 1000 tokens has 120 tokens left, and the next call needs 132 tokens"
        );
    }

    #[test]
    fn a_new_day_renews_the_daily_limit_but_not_the_total() {
        let spend_then_ask = |limits| {
            let mut ledger = ledger(limits, Budget::default());
            ledger.settle(&charge("job", 0, 0), &charge("job", 0, 1000));
            [day(1), day(2)].map(|day| {
                ledger.decide("k", &"job".into(), &claim(10, 100), day) == granted(100, false)
            })
        };
        let usd = Some(PRICE.of(0, 1000));
        assert_eq!(
            spend_then_ask(KeyLimits { daily_usd: usd, ..KeyLimits::default() }),
            [false, true]
        );
        assert_eq!(
            spend_then_ask(KeyLimits { total_usd: usd, ..KeyLimits::default() }),
            [false, false]
        );
    }

    #[test]
    fn a_money_limit_refuses_a_node_without_a_price() {
        let ledger = ledger(
            KeyLimits { daily_usd: Some(Usd(1)), ..KeyLimits::default() },
            Budget::default(),
        );
        let decision =
            ledger.decide("k", &"job".into(), &Claim { price: None, ..claim(1, 100) }, day(1));
        assert_eq!(decision, Decision::Refuse(RunError::no_price("n")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_order_of_calls_passes_a_limit(
            tokens in 0..20_000u64,
            usd in 0..10_000_000u64,
            moves in prop::collection::vec((any::<bool>(), 1..500u64, 1..3000u64, 0..=100u64), 1..200),
        ) {
            let limits = KeyLimits { daily_usd: Some(Usd(usd)), ..KeyLimits::default() };
            let mut ledger = ledger(limits, Budget { tokens: Some(tokens), ..Budget::default() });
            let (mut open, mut spent) = (Vec::new(), Usage::default());
            for (start, prompt, output, percent) in moves {
                if start || open.is_empty() {
                    match ledger.decide("k", &"job.w".into(), &claim(prompt, output), day(1)) {
                        Decision::Grant(grant) => {
                            open.push(charge("job.w", prompt, grant.output));
                            ledger.hold(open.last().unwrap());
                        }
                        Decision::Wait { .. } => prop_assert!(!open.is_empty(), "waiting for nothing"),
                        Decision::Spent(_) | Decision::Refuse(_) => {}
                    }
                } else {
                    let most = open.swap_remove(prompt as usize % open.len());
                    let used = charge("job.w", most.usage.prompt_tokens, most.usage.completion_tokens * percent / 100);
                    ledger.settle(&most, &used);
                    spent += used.usage;
                }
                let worst = open.iter().fold(spent, |mut sum, most| { sum += most.usage; sum });
                prop_assert!(worst.total_tokens <= tokens && worst.usd.0 <= usd);
            }
        }
    }
}
