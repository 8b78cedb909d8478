//! Parses the time formats that other tools use in their exports.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Accepts RFC 3339, a time without a zone (read as UTC), a date alone, or seconds since 1970.
pub fn optional<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<DateTime<Utc>>, D::Error> {
    let time = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => parse(text.trim()),
        number => number
            .as_f64()
            .and_then(|seconds| DateTime::from_timestamp_millis((seconds * 1000.0) as i64)),
    };
    let time = time.filter(|time| (1..=9999).contains(&time.year()));
    time.map(Some).ok_or_else(|| {
        D::Error::custom("expected a time like 2026-03-01T09:30:00Z, a date, or seconds since 1970")
    })
}

fn parse(text: &str) -> Option<DateTime<Utc>> {
    let zoneless = || text.replacen(' ', "T", 1).parse::<NaiveDateTime>().ok();
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    text.parse().ok().or_else(|| Some(zoneless().or_else(day)?.and_utc()))
}
