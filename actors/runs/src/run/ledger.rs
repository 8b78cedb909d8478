//! The budget tree: key, run, child. Plain arithmetic, with no clock and no storage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::NaiveDate;
use ghostswarm_protocol::{
    Budget, ErrorCode, KeyLimits, Price, RunError, RunId, Tokens, Usage, Usd,
};
use ghostswarm_store::spend::{Amount, Charge, KeySpend};
use serde::{Deserialize, Serialize};

/// A call that could not write this many tokens is refused, as its reply would be of no use.
pub const MIN_OUTPUT: Tokens = 32;
/// What a call reserves of a key's `daily_time`, and so the longest that it may then take.
const TIME_SLICE_MILLIS: u64 = 10 * 60 * 1000;
const MIN_MILLIS: u64 = 100;

/// What a call asks to reserve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservationRequest {
    pub node: Arc<str>,
    pub model: Arc<str>,
    pub price: Option<Price>,
    /// A cautious count.
    pub prompt: Tokens,
    pub output: Tokens,
    /// An earlier try was cut off at this many tokens, so this one needs more. Otherwise zero.
    pub cut_off_at: Tokens,
    /// The node may bill the whole claim if we hang up on the call.
    pub billed_if_dropped: bool,
}

/// What a call may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub output: Tokens,
    pub time: Option<Duration>,
    /// It is less than the call wanted, because the root run's budget or the key's is nearly spent.
    pub pinched: bool,
    /// The root run waits for a top-up when its budget or its key's is spent.
    pub can_wait: bool,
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
    /// The same, but the root run has lost a call, and so waits for a top-up instead of failing.
    Pause(RunError),
    Refuse(RunError),
}

trait AmountExt {
    fn of(usage: Usage, millis: u64) -> Self;
    fn combine(&mut self, charge: &Charge, op: fn(u64, u64) -> u64);
    fn in_unit(self, unit: Unit) -> (u64, u64);
}

impl AmountExt for Amount {
    fn of(usage: Usage, millis: u64) -> Self {
        Self {
            tokens: usage.counted_tokens(),
            usd: usage.counted_usd().0,
            millis,
            held_tokens: usage.held_tokens,
            held_usd: usage.held_usd.0,
        }
    }

    fn combine(&mut self, charge: &Charge, op: fn(u64, u64) -> u64) {
        let other = Self::of(charge.usage, charge.millis);
        *self = Self {
            tokens: op(self.tokens, other.tokens),
            usd: op(self.usd, other.usd),
            millis: op(self.millis, other.millis),
            held_tokens: op(self.held_tokens, other.held_tokens),
            held_usd: op(self.held_usd, other.held_usd),
        };
    }

    /// The amount in one unit, and the part of that which is only held.
    fn in_unit(self, unit: Unit) -> (u64, u64) {
        match unit {
            Unit::Tokens => (self.tokens, self.held_tokens),
            Unit::Money => (self.usd, self.held_usd),
            Unit::Time => (self.millis, 0),
        }
    }
}

#[derive(Debug, Default)]
struct KeyAccount {
    day: NaiveDate,
    today: Amount,
    ever: Amount,
    reserved: Amount,
}

#[derive(Debug)]
struct RunAccount {
    budget: Budget,
    spent: Usage,
    reserved: Amount,
    /// The run is of a kind that a user can top up.
    takes_top_ups: bool,
    /// Part of its budget is held for a call that gave no result.
    has_lost_a_call: bool,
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
    /// The part of `spent` that is held for calls of unknown cost.
    held: u64,
    /// What calls in flight may still cost.
    reserved: u64,
}

impl Room {
    /// The output tokens, or for time the milliseconds, that `left` allows the claim.
    fn allows(&self, left: u64, claim: &ReservationRequest) -> u64 {
        match self.unit {
            Unit::Tokens => left.saturating_sub(claim.prompt),
            Unit::Money => claim.price.unwrap_or_default().output_for(Usd(left), claim.prompt),
            Unit::Time => left,
        }
    }

    fn refusal(&self, claim: &ReservationRequest, least: u64) -> RunError {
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
        let mut message = format!(
            "{} of {} has {} left, and the next call needs {}",
            self.name,
            show(self.limit),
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
    keys: HashMap<Arc<str>, KeyAccount>,
    runs: HashMap<RunId, RunAccount>,
}

impl Ledger {
    pub fn restored(spent: Vec<KeySpend>, day: NaiveDate) -> Self {
        let keys = spent.into_iter().map(|KeySpend { key, today, ever }| {
            (key.into(), KeyAccount { day, today, ever, reserved: Amount::default() })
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

    pub fn open(&mut self, run: RunId, budget: Budget, spent: Usage, takes_top_ups: bool) {
        let (reserved, has_lost_a_call) = (Amount::default(), spent.held_tokens > 0);
        let account = RunAccount { budget, spent, reserved, takes_top_ups, has_lost_a_call };
        self.runs.insert(run, account);
    }

    /// Notes that a call in the run's tree was cut off, and that its cost is held.
    pub fn note_lost_call(&mut self, run: &RunId) {
        self.runs.entry(run.root()).and_modify(|account| account.has_lost_a_call = true);
    }

    /// The run's budget, and the tokens and dollars of it that are spent, held or reserved.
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

    pub fn decide(
        &self,
        key: &str,
        run: &RunId,
        claim: &ReservationRequest,
        today: NaiveDate,
    ) -> Decision {
        let (mut output, mut millis, mut wait) = (claim.output, None, None);
        let mut pinched = false;
        let root = run.lineage().last().and_then(|root| self.runs.get(root));
        let waiter = root.filter(|root| root.takes_top_ups && root.has_lost_a_call);
        for room in self.rooms(key, run, today) {
            if room.unit == Unit::Money && claim.price.is_none() {
                return Decision::Refuse(RunError::no_price(&claim.node));
            }
            let (wanted, least) = match room.unit {
                Unit::Time => (TIME_SLICE_MILLIS, MIN_MILLIS),
                Unit::Tokens | Unit::Money => {
                    (claim.output, claim.output.min(MIN_OUTPUT.max(claim.cut_off_at + 1)))
                }
            };
            let left = room.limit.saturating_sub(room.spent);
            if room.allows(left, claim) < least {
                let refusal = room.refusal(claim, least);
                return match waiter {
                    _ if !room.outer => Decision::Refuse(refusal),
                    // The calls in flight may be all that the run needs.
                    Some(root) if root.reserved.tokens > 0 => Decision::Wait { on_key: false },
                    Some(_) => Decision::Pause(refusal),
                    None => Decision::Spent(refusal),
                };
            }
            let allowed = room.allows(left.saturating_sub(room.reserved), claim).min(wanted);
            if allowed < wanted && room.reserved > 0 {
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
                let time = millis.map(Duration::from_millis);
                Decision::Grant(Grant { output, time, pinched, can_wait: waiter.is_some() })
            }
        }
    }

    pub fn reserve(&mut self, most: &Charge) {
        self.change_reserved(most, u64::saturating_add);
    }

    /// Gives back what `reserve` took, and books what the call really cost.
    pub fn settle(&mut self, most: &Charge, spent: &Charge) {
        self.change_reserved(most, u64::saturating_sub);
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
            key.today.combine(spent, u64::saturating_add);
        }
        key.ever.combine(spent, u64::saturating_add);
    }

    fn change_reserved(&mut self, most: &Charge, op: fn(u64, u64) -> u64) {
        self.keys.entry(most.owner.key.clone()).or_default().reserved.combine(most, op);
        for run in most.run.lineage() {
            if let Some(account) = self.runs.get_mut(run) {
                account.reserved.combine(most, op);
            }
        }
    }

    fn rooms(&self, key: &str, run: &RunId, today: NaiveDate) -> Vec<Room> {
        let mut rooms = Vec::new();
        let nanos = |usd: Option<Usd>| usd.map(|usd| usd.0);
        // A limit that belongs to no run is the key's.
        let mut add = |name,
                       of: Option<&RunId>,
                       unit,
                       limit: Option<u64>,
                       spent: Amount,
                       reserved: Amount| {
            let (on_key, outer) = (of.is_none(), of.is_none_or(RunId::is_root));
            let ((spent, held), (reserved, _)) = (spent.in_unit(unit), reserved.in_unit(unit));
            let room = |limit| Room { name, unit, on_key, outer, limit, spent, held, reserved };
            rooms.extend(limit.map(room));
        };
        for (id, account) in run.lineage().filter_map(|run| self.runs.get_key_value(run)) {
            let RunAccount { budget, spent, reserved, .. } = *account;
            let (name, spent) = ("the run's budget", Amount::of(spent, 0));
            add(name, Some(id), Unit::Tokens, budget.tokens, spent, reserved);
            add(name, Some(id), Unit::Money, nanos(budget.usd), spent, reserved);
        }
        let (limits, unused) = (self.limits(key), KeyAccount::default());
        let KeyAccount { day, today: spent, ever, reserved } =
            *self.keys.get(key).unwrap_or(&unused);
        let spent = if day >= today { spent } else { Amount::default() };
        let daily_millis = limits.daily_time.map(|time| time.as_millis() as u64);
        add("the key's daily_tokens", None, Unit::Tokens, limits.daily_tokens, spent, reserved);
        add("the key's daily_usd", None, Unit::Money, nanos(limits.daily_usd), spent, reserved);
        add("the key's total_usd", None, Unit::Money, nanos(limits.total_usd), ever, reserved);
        add("the key's daily_time", None, Unit::Time, daily_millis, spent, reserved);
        rooms
    }
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::Owner;
    use proptest::prelude::*;

    use super::*;

    const PRICE: Price = Price { input: Usd(150_000_000), output: Usd(600_000_000) };

    fn day(number: u32) -> NaiveDate {
        NaiveDate::from_ymd_opt(2030, 1, number).unwrap()
    }

    fn claim(prompt: Tokens, output: Tokens) -> ReservationRequest {
        ReservationRequest {
            node: "n".into(),
            model: "m".into(),
            price: Some(PRICE),
            prompt,
            output,
            cut_off_at: 0,
            billed_if_dropped: true,
        }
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
        ledger.open("job".into(), budget, Usage::default(), true);
        ledger
    }

    fn granted(output: Tokens, pinched: bool) -> Decision {
        Decision::Grant(Grant { output, time: None, pinched, can_wait: false })
    }

    #[test]
    fn a_call_waits_for_others_then_shrinks_then_is_refused() {
        let mut ledger =
            ledger(KeyLimits::default(), Budget { tokens: Some(1000), ..Budget::default() });
        let decide =
            |ledger: &Ledger| ledger.decide("k", &"job.b".into(), &claim(100, 500), day(1));
        assert_eq!(decide(&ledger), granted(500, false));
        ledger.reserve(&charge("job.a", 100, 500));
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
        let decision = ledger.decide(
            "k",
            &"job".into(),
            &ReservationRequest { price: None, ..claim(1, 100) },
            day(1),
        );
        assert_eq!(decision, Decision::Refuse(RunError::no_price("n")));
    }

    proptest! {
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
                            ledger.reserve(open.last().unwrap());
                        }
                        Decision::Wait { .. } => prop_assert!(!open.is_empty(), "waiting for nothing"),
                        Decision::Spent(_) | Decision::Pause(_) | Decision::Refuse(_) => {}
                    }
                } else {
                    let most = open.swap_remove(prompt as usize % open.len());
                    let mut used = charge("job.w", most.usage.prompt_tokens, most.usage.completion_tokens * percent / 100);
                    // Every third call is dropped, and its provider bills all that it was allowed.
                    if output % 3 == 0 {
                        used.usage = used.usage.holding_up_to(most.usage);
                        spent += most.usage;
                    } else {
                        spent += used.usage;
                    }
                    ledger.settle(&most, &used);
                }
                let worst = open.iter().fold(spent, |mut sum, most| { sum += most.usage; sum });
                prop_assert!(worst.total_tokens <= tokens && worst.usd.0 <= usd);
            }
        }
    }
}
