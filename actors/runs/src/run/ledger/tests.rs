//! Tests of the ledger's decisions.

use proptest::prelude::*;

use super::*;

const PRICE: Price = Price::new(Usd(150_000_000), Usd(600_000_000));

fn day(number: u32) -> NaiveDate {
    NaiveDate::from_ymd_opt(2030, 1, number).unwrap()
}

fn owner(user: Option<&str>) -> Owner {
    Owner::new("k", user)
}

fn request(prompt: Tokens, output: Tokens) -> ReservationRequest {
    ReservationRequest {
        node: "n".into(),
        model: "m".into(),
        price: Some(PRICE),
        prompt,
        output,
        enough: None,
        cut_off_at: 0,
        billed_if_dropped: true,
    }
}

fn charge(run: &str, prompt: Tokens, output: Tokens) -> Charge {
    let usage = Usage::of_call(prompt, output, Some(PRICE), false);
    Charge { run: run.into(), owner: owner(None), day: day(1), model: "m".into(), usage, millis: 0 }
}

fn ledger(limits: KeyLimits, budget: Budget) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.set_limits([("k".into(), limits)].into());
    ledger.open("job".into(), budget, Usage::default(), true);
    ledger
}

fn granted(output: Tokens, is_reduced: bool) -> Decision {
    Decision::Grant(Grant { output, time: None, is_reduced, is_share: false, can_wait: false })
}

#[test]
fn a_swarms_calls_share_the_budget_and_a_chat_gets_the_models_whole_limit() {
    let budget = Budget { tokens: Some(2_000_000), ..Budget::default() };
    let mut ledger = ledger(KeyLimits::default(), budget);
    let call = ReservationRequest { enough: Some(32_768), ..request(2000, 128_000) };
    assert_eq!(ledger.decide(&owner(None), &"job".into(), &call, day(1)), granted(128_000, false));
    for worker in 0..40 {
        let Decision::Grant(grant) = ledger.decide(&owner(None), &"job.a".into(), &call, day(1))
        else {
            panic!("worker {worker} must wait");
        };
        assert!(grant.is_share && !grant.is_reduced && grant.output >= 32_768);
        ledger.reserve(&charge("job.a", 2000, grant.output));
    }
}

#[test]
fn a_call_waits_for_others_then_shrinks_then_is_refused() {
    let mut ledger =
        ledger(KeyLimits::default(), Budget { tokens: Some(1000), ..Budget::default() });
    let decide =
        |ledger: &Ledger| ledger.decide(&owner(None), &"job.b".into(), &request(100, 500), day(1));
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
            ledger.decide(&owner(None), &"job".into(), &request(10, 100), day)
                == granted(100, false)
        })
    };
    let usd = Some(PRICE.of(0, 1000));
    assert_eq!(spend_then_ask(KeyLimits { daily_usd: usd, ..KeyLimits::default() }), [false, true]);
    assert_eq!(
        spend_then_ask(KeyLimits { total_usd: usd, ..KeyLimits::default() }),
        [false, false]
    );
}

#[test]
fn a_money_limit_refuses_a_node_without_a_price() {
    let ledger =
        ledger(KeyLimits { daily_usd: Some(Usd(1)), ..KeyLimits::default() }, Budget::default());
    let decision = ledger.decide(
        &owner(None),
        &"job".into(),
        &ReservationRequest { price: None, ..request(1, 100) },
        day(1),
    );
    assert_eq!(decision, Decision::Refuse(RunError::no_price("n")));
}

#[test]
fn each_user_has_a_daily_limit_that_holds_up_nobody_else() {
    let limits = KeyLimits { user_daily_tokens: Some(1000), ..KeyLimits::default() };
    let mut ledger = ledger(limits, Budget::default());
    let decide = |ledger: &Ledger, user, today| {
        ledger.decide(&owner(Some(user)), &"job".into(), &request(100, 500), day(today))
    };
    let by_ann = Charge { owner: owner(Some("ann")), ..charge("job", 500, 500) };
    ledger.reserve(&by_ann);
    assert_eq!(decide(&ledger, "ann", 1), Decision::Wait { on_key: false });
    assert_eq!(decide(&ledger, "bob", 1), granted(500, false));
    ledger.settle(&by_ann, &by_ann);
    assert!(matches!(decide(&ledger, "ann", 1), Decision::Spent(_)));
    assert_eq!(decide(&ledger, "ann", 2), granted(500, false));

    let next_day = Charge { day: day(2), ..charge("job", 1, 1) };
    ledger.settle(&next_day, &next_day);
    assert_eq!(Vec::from_iter(ledger.users.keys()), [&owner(None)]);
}

proptest! {
    #[test]
    fn no_order_of_calls_passes_a_limit(
        tokens in 0..20_000u64,
        usd in 0..10_000_000u64,
        actions in prop::collection::vec((any::<bool>(), 1..500u64, 1..3000u64, 0..=100u64), 1..200),
    ) {
        let limits = KeyLimits { daily_usd: Some(Usd(usd)), ..KeyLimits::default() };
        let mut ledger = ledger(limits, Budget { tokens: Some(tokens), ..Budget::default() });
        let (mut open, mut spent) = (Vec::new(), Usage::default());
        for (start, prompt, output, percent) in actions {
            if start || open.is_empty() {
                match ledger.decide(&owner(None), &"job.w".into(), &request(prompt, output), day(1)) {
                    Decision::Grant(grant) => {
                        open.push(charge("job.w", prompt, grant.output));
                        ledger.reserve(open.last().unwrap());
                    }
                    Decision::Wait { .. } => prop_assert!(!open.is_empty(), "waiting for nothing"),
                    Decision::Spent(_) | Decision::Pause(_) | Decision::Refuse(_) => {}
                }
            } else {
                let max_charge = open.swap_remove(prompt as usize % open.len());
                let mut used = charge("job.w", max_charge.usage.prompt_tokens, max_charge.usage.completion_tokens * percent / 100);
                // Every third call is dropped, and its provider bills all that it was allowed.
                if output % 3 == 0 {
                    used.usage = used.usage.holding_up_to(max_charge.usage);
                    spent += max_charge.usage;
                } else {
                    spent += used.usage;
                }
                ledger.settle(&max_charge, &used);
            }
            let worst = open.iter().fold(spent, |mut sum, max_charge| { sum += max_charge.usage; sum });
            prop_assert!(worst.total_tokens <= tokens && worst.usd.0 <= usd);
        }
    }
}
