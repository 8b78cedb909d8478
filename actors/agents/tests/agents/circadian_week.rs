//! A week of the circadian cycle, on a clock that the test sets.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::{DateTime, NaiveTime, TimeDelta, Timelike, Utc};
use ghostswarm_agents::{
    circadian::{CircadianSettings, QuietHours},
    runtime::Runtime,
};
use ghostswarm_protocol::{ChatTurn, MemoryOptions, Message, Owner, Prompt, Role, Work, lock};
use ghostswarm_runs::run::NewRun;
use ghostswarm_store::{runs::Scope, sleeps};

use crate::scripted::{new_run, runtime_on};

const DAILY_TOKENS: u64 = 3000;
const BUSY_DAYS: i64 = 3;

/// Runs a turn in which the user says that the last answer was wrong. Sleep later draws a lesson
/// from it.
async fn complain(runtime: &Runtime, user: &str, now: DateTime<Utc>) {
    let turns = [
        (Role::User, format!("What was sold at {now}?")),
        (Role::Assistant, "Nothing".into()),
        (Role::User, "That's wrong.".into()),
    ];
    let prompt =
        Prompt::of(turns.into_iter().map(|(role, text)| Message::new(role, text)).collect());
    let turn = ChatTurn {
        prompt,
        memory: Some(MemoryOptions { keep: true, ..MemoryOptions::default() }),
        ..ChatTurn::default()
    };
    let new = NewRun { owner: Owner::new("key", Some(user)), ..new_run() };
    runtime
        .attach(new, Work::Chat(turn), Default::default())
        .await
        .unwrap()
        .ended()
        .await
        .result
        .unwrap();
}

async fn rows(runtime: &Runtime) -> u64 {
    let tables = ["runs", "memories", "sleep_changes"];
    runtime
        .store
        .read(move |db| tables.iter().map(|table| ghostswarm_store::count_rows(db, table)).sum())
        .await
        .unwrap()
}

#[actix::test]
async fn a_week_has_sleep_only_in_quiet_times_within_budget_and_no_growth_while_idle() {
    let start = Utc::now().date_naive().and_time(NaiveTime::MIN).and_utc() + TimeDelta::days(1);
    let clock = Arc::new(Mutex::new(start));
    let settings = CircadianSettings {
        idle_after: Duration::from_secs(1800),
        daily_tokens: DAILY_TOKENS,
        // From 16:00 to 20:00 UTC.
        quiet_hours: Some(QuietHours::new("01:00-05:00", "Asia/Tokyo").unwrap()),
        keys: ["key".into()].into(),
        ..CircadianSettings::default()
    };
    let time = clock.clone();
    let lesson = |_| r#"{"task": "sales", "mistake": "guessed", "fix": "read the ledger"}"#;
    let (runtime, _folder) = runtime_on(Arc::new(move || *lock(&time)), settings, 1, lesson).await;

    let (mut slept, mut rows_by_day) = (BTreeMap::new(), Vec::new());
    for quarter in 0..7 * 96 {
        let now = start + TimeDelta::minutes(15 * quarter);
        *lock(&clock) = now;
        // The users are up until 17:00, an hour into the quiet ones.
        if quarter / 96 < BUSY_DAYS && (15..17).contains(&now.hour()) {
            complain(&runtime, if quarter % 4 == 0 { "bob" } else { "ann" }, now).await;
        }
        while runtime.cycle.sleep_if_idle().await.unwrap().is_some() {}
        let all =
            runtime.store.read(|db| sleeps::recent(db, &Scope::default(), 1000)).await.unwrap();
        for sleep in all {
            slept.entry(sleep).or_insert(now);
        }
        assert!(runtime.cycle.status().await.unwrap().tokens_today <= DAILY_TOKENS);
        if quarter % 96 == 95 {
            rows_by_day.push(rows(&runtime).await);
        }
    }

    let (mut calls, mut users) = (0, BTreeMap::new());
    for (id, time) in slept {
        let run = runtime
            .store
            .read(move |db| sleeps::report(db, &Scope::default(), &id, 0))
            .await
            .unwrap()
            .unwrap()
            .run;
        let is_quiet = (NaiveTime::from_hms_opt(17, 15, 0).unwrap()..).contains(&time.time())
            || time >= start + TimeDelta::days(BUSY_DAYS);
        assert!(is_quiet && (16..20).contains(&time.hour()), "{time}");
        calls += run.usage.calls;
        *users.entry(run.user).or_insert(0) += 1;
    }
    assert_eq!(
        (calls, users.len()),
        ((8 + 2) * BUSY_DAYS as u64, 2),
        "each complaint is reflected on once, and each user has one extraction a day"
    );
    assert!(rows_by_day[3..].iter().all(|rows| *rows == rows_by_day[3]), "{rows_by_day:?}");
}
