//! Computes when a schedule fires. This file reads no clock and no storage.

use chrono::{DateTime, TimeDelta, Utc};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use ghostswarm_protocol::{RunError, ScheduleSpec, When, excerpt};
use jiff::{civil, tz::AmbiguousOffset};

use super::time_zone::{local, utc, zone};

const MAX_CRON_BYTES: usize = 200;
const EVERY_MILLIS: std::ops::RangeInclusive<u64> = 1000..=3650 * 86_400_000;
/// A time this far in the past is still accepted, because it may have been in the future when the
/// client chose it.
const GRACE_PERIOD: TimeDelta = TimeDelta::minutes(1);

/// Parses a time in RFC 3339. A time without an offset is local time in `timezone`.
pub fn parse_time(text: &str, timezone: &str) -> Result<DateTime<Utc>, RunError> {
    let (text, zone) = (text.trim().replacen(' ', "T", 1), zone(timezone)?);
    if let Ok(time) = DateTime::parse_from_rfc3339(&text) {
        return Ok(time.to_utc());
    }
    let refusal =
        |why: &str| RunError::invalid("at", format!("`at`: {} {why}", excerpt(&text, 60)));
    let not_a_time = || refusal("is not a time; write it like 2030-01-31T09:00:00Z");
    let parse = |format| civil::DateTime::strptime(format, &text);
    let local = parse("%FT%T%.f").or_else(|_| parse("%FT%R")).map_err(|_| not_a_time())?;
    let time = zone.to_ambiguous_timestamp(local);
    if matches!(time.offset(), AmbiguousOffset::Gap { .. }) {
        return Err(refusal(&format!("is skipped when the clocks change in {}", timezone.trim())));
    }
    time.earlier().ok().and_then(utc).ok_or_else(not_a_time)
}

/// Parses a cron pattern. As in Vixie cron, a fixed time of day fires once when the clocks change:
/// just after an hour that is skipped, and in the first pass of an hour that is repeated.
fn cron(pattern: &str) -> Result<Cron, RunError> {
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let parsed = if pattern.len() > MAX_CRON_BYTES {
        Err(format!("it has more than {MAX_CRON_BYTES} bytes"))
    } else {
        parser.parse(pattern).map_err(|error| error.to_string())
    };
    parsed.map_err(|why| RunError::invalid("cron", format!("`cron` must be like \"30 2 * * MON-FRI\" (minute, hour, day, month, weekday): {why}")))
}

/// Returns the first firing of a new schedule, or the reason why it has none.
pub(super) fn first(spec: &ScheduleSpec, now: DateTime<Utc>) -> Result<DateTime<Utc>, RunError> {
    zone(&spec.timezone)?;
    match &spec.when {
        When::At(time) if *time < now - GRACE_PERIOD => Err(RunError::invalid(
            "at",
            format!("`at` is in the past; it is now {}", now.format("%FT%TZ")),
        )),
        When::At(time) => Ok(*time),
        When::EveryMillis(millis) if !EVERY_MILLIS.contains(millis) => {
            Err(RunError::invalid("every", "`every` must be from 1s to ten years"))
        }
        When::Cron(pattern) => cron(pattern).and_then(|_| {
            next_after(spec, now, now)
                .ok_or_else(|| RunError::invalid("cron", "this `cron` never fires"))
        }),
        When::EveryMillis(millis) => Ok(now + TimeDelta::milliseconds(*millis as i64)),
    }
}

/// Returns the firing after the one that was `due`. Firings before `now` are skipped, so one late
/// firing replaces all that were missed.
pub(super) fn next_after(
    spec: &ScheduleSpec,
    due: DateTime<Utc>,
    now: DateTime<Utc>,
) -> Option<DateTime<Utc>> {
    let now = now.max(due);
    match &spec.when {
        When::At(_) => None,
        When::EveryMillis(millis) => {
            let (every, late) = (*millis as i64, (now - due).num_milliseconds());
            Some(due + TimeDelta::milliseconds((late / every + 1) * every))
        }
        When::Cron(pattern) => {
            let now = local(now, &zone(&spec.timezone).ok()?);
            utc(cron(pattern).ok()?.find_next_occurrence(&now, false).ok()?.timestamp())
        }
    }
}

/// Returns the shortest interval between the schedule's next hundred firings.
pub(super) fn shortest_interval(spec: &ScheduleSpec, first: DateTime<Utc>) -> Option<TimeDelta> {
    const FIRINGS: usize = 100;
    let times: Vec<_> = std::iter::successors(Some(first), |due| next_after(spec, *due, *due))
        .take(FIRINGS)
        .collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).min()
}
