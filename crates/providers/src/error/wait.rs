//! Reads how long a server asks its client to wait.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::HeaderMap;
use serde_json::Value;

const BEFORE_WAIT: [&str; 15] = [
    "again in ",
    "again after ",
    "retry in ",
    "retry after ",
    "retry-after: ",
    "reset in ",
    "resets in ",
    "reset after ",
    "resets after ",
    "available in ",
    "back in ",
    "back off for ",
    "wait ",
    "wait for ",
    "wait at least ",
];
const HEDGES: [&str; 4] = ["about ", "approximately ", "around ", "~"];
/// The fields that hold a wait, as their letters in lower case, and how many of their unit make a
/// second.
const WAIT_FIELDS: [(&str, f64); 4] =
    [("retryafter", 1.0), ("retryafterseconds", 1.0), ("retrydelay", 1.0), ("retryafterms", 1e3)];

pub(super) fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str, per_second: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
    };
    header("retry-after-ms").and_then(|text| seconds(text, 1000.0)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok()
        })
    })
}

/// Returns the longest wait that the `objects` or the message's `text` name. Gemini rounds its
/// `retryDelay` down, and has the exact wait in words.
pub(super) fn in_body(objects: [&Value; 2], text: &str) -> Option<Duration> {
    let rests = BEFORE_WAIT.iter().flat_map(|phrase| text.split(phrase).skip(1));
    let rests =
        rests.map(|rest| HEDGES.iter().find_map(|it| rest.strip_prefix(it)).unwrap_or(rest));
    rests.filter_map(leading_duration).chain(objects.into_iter().filter_map(in_fields)).max()
}

/// Searches a value at every depth, which the JSON parser has bounded.
fn in_fields(value: &Value) -> Option<Duration> {
    let in_field = |(name, value): (&String, &Value)| {
        let name = name.to_lowercase().replace(['_', '-'], "");
        let Some((_, per_second)) = WAIT_FIELDS.iter().find(|(known, _)| *known == name) else {
            return in_fields(value);
        };
        match value.as_f64().or_else(|| value.as_str()?.parse().ok()) {
            Some(number) => Duration::try_from_secs_f64(number / per_second).ok(),
            None => leading_duration(value.as_str()?),
        }
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(in_field).max(),
        Value::Array(items) => items.iter().filter_map(in_fields).max(),
        _ => None,
    }
}

/// Reads the duration that a text begins with, such as `1m26.4s` or `20 seconds`.
fn leading_duration(mut text: &str) -> Option<Duration> {
    let mut seconds = None;
    loop {
        let after_number = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        let Ok(number) = text[..text.len() - after_number.len()].parse::<f64>() else { break };
        let unit = after_number.trim_start();
        text = unit.trim_start_matches(char::is_alphabetic);
        let scale = match unit[..unit.len() - text.len()].trim_end_matches('s') {
            "" | "sec" | "second" if unit.starts_with('s') => 1.0,
            "m" | "millisecond" if unit.starts_with("ms") || unit.starts_with("mil") => 0.001,
            "m" | "min" | "minute" => 60.0,
            "h" | "hour" => 3600.0,
            _ => break,
        };
        *seconds.get_or_insert(0.0) += number * scale;
    }
    Duration::try_from_secs_f64(seconds?).ok()
}
