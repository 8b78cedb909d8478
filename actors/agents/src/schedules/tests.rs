//! Tests of schedules with the real store and `Runs`, on a clock that the test sets.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Datelike, TimeDelta, Utc};
use ghostswarm_protocol::{
    Budget, ChatOutput, ChatTurn, Output, Owner, ScheduleSpec, When, Work, lock,
};
use ghostswarm_runs::run::{Processes, RunGuard, RunSettings, Runs};
use ghostswarm_store::Store;
use tempfile::TempDir;

use super::{ScheduleSettings, Schedules, timetable};

struct Fixture {
    schedules: Schedules,
    /// Runs that were started, and that the test has yet to end.
    started: Arc<Mutex<Vec<RunGuard>>>,
    _folder: TempDir,
}

fn spec(when: When, timezone: &str) -> ScheduleSpec {
    let work = Work::Chat(ChatTurn::default());
    ScheduleSpec {
        when,
        timezone: timezone.into(),
        work,
        title: "t".into(),
        budget: Budget::default(),
        webhook: None,
        given: Default::default(),
    }
}

impl Fixture {
    async fn with(spec: ScheduleSpec) -> Self {
        let (folder, started) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (store, guards) = (Store::open(&folder.path().join("db")).unwrap(), started.clone());
        let settings =
            RunSettings { max_runs: 10, budget: Budget::default(), keys: Default::default() };
        let launcher = Arc::new(move |guard, _| lock(&guards).push(guard));
        let (runs, starter) = Runs::new(store.clone());
        starter
            .start(settings, Processes::default(), |_| Default::default(), launcher)
            .await
            .unwrap();
        let schedules = Schedules::new(
            store,
            runs,
            ScheduleSettings { per_owner: 1, keys: [("k".into(), true)].into() },
        );
        schedules.create(&Owner::new("k", None), spec, false).await.unwrap();
        Self { schedules, started, _folder: folder }
    }

    /// Ticks at `now`, and returns the number of runs that the tick started.
    async fn tick(&self, now: DateTime<Utc>) -> usize {
        let before = lock(&self.started).len();
        self.schedules.0.tick(now).await.unwrap();
        lock(&self.started).len() - before
    }

    async fn end_runs(&self) {
        let guards = std::mem::take(&mut *lock(&self.started));
        for guard in guards {
            let run = guard.run().clone();
            guard.drive(async |_| Ok(Output::Chat(ChatOutput::default()))).await;
            run.until_ended().await;
        }
    }
}

#[actix::test]
async fn a_year_of_half_past_two_fires_once_each_day_whatever_the_clocks_do() {
    const PARIS: &str = "Europe/Paris";
    let zone = super::zone(PARIS).unwrap();
    let local = |time| super::local(time, &zone);
    let fixture = Fixture::with(spec(When::Cron("30 2 * * *".into()), PARIS)).await;
    let year = Utc::now().year() + 2;
    let mut now = timetable::parse_time(&format!("{year}-01-01 00:00"), PARIS).unwrap();
    assert_eq!(fixture.tick(now).await, 1, "one firing stands for all that were missed");
    fixture.end_runs().await;

    let mut fired = Vec::new();
    while i32::from(local(now).year()) == year {
        fired.extend(vec![local(now); fixture.tick(now).await]);
        fixture.end_runs().await;
        now += TimeDelta::minutes(if local(now).hour() < 4 { 30 } else { 21 * 60 });
    }
    let days = local(now - TimeDelta::days(1)).day_of_year();
    assert!(fired.iter().map(|time| time.day_of_year()).eq(1..=days));
    let odd: Vec<_> = fired
        .iter()
        .map(|time| time.strftime("%b %R").to_string())
        .filter(|time| !time.ends_with("02:30"))
        .collect();
    assert_eq!(odd, ["Mar 03:00"]);
}

#[actix::test]
async fn a_firing_waits_for_its_predecessor_and_a_clock_set_back_repeats_none() {
    let (fixture, start) =
        (Fixture::with(spec(When::EveryMillis(3_600_000), "UTC")).await, Utc::now());
    let at = |hours| start + TimeDelta::hours(hours);
    assert_eq!(
        [fixture.tick(at(0)).await, fixture.tick(at(1)).await, fixture.tick(at(50)).await],
        [0, 1, 0]
    );
    fixture.end_runs().await;
    assert_eq!(fixture.tick(at(50)).await, 1);
    fixture.end_runs().await;
    assert_eq!(
        [fixture.tick(at(50)).await, fixture.tick(at(2)).await, fixture.tick(at(51)).await],
        [0, 0, 1]
    );
}

#[test]
fn a_late_firing_in_the_repeated_hour_is_not_followed_by_a_second() {
    let time = |text| timetable::parse_time(text, "UTC").unwrap();
    let nightly = spec(When::Cron("30 1 * * *".into()), "America/New_York");
    let next = timetable::next_after(&nightly, time("2030-11-03 05:30"), time("2030-11-03 06:10"));
    assert_eq!(next, Some(time("2030-11-04 06:30")));
}

#[test]
fn local_times_follow_the_current_rules_of_their_zone() {
    let utc = |local, zone| timetable::parse_time(local, zone).map(|time| time.to_rfc3339());
    // Vancouver stopped changing its clocks in 2026.
    assert_eq!(utc("2027-01-15 09:00", "america/vancouver").unwrap(), "2027-01-15T16:00:00+00:00");
    assert_eq!(utc("2027-10-31T02:30:00", "Europe/Paris").unwrap(), "2027-10-31T00:30:00+00:00");
    assert!(utc("2027-03-28 02:30", "Europe/Paris").unwrap_err().message.contains("skipped"));
    assert!(utc("2027-01-15 09:00", "../etc/passwd").unwrap_err().message.contains("no time zone"));
}
