//! The settings that say when the server may sleep, and how many tokens it may spend.

use std::{collections::HashSet, sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::Tokens;
use jiff::{civil::Time, tz::TimeZone};

use crate::schedules;

/// The source of the current time, which tests replace.
pub type Clock = Arc<dyn Fn() -> DateTime<Utc> + Send + Sync>;

const TOPICS: [&str; 8] = [
    "strings",
    "dates and times",
    "parsing text",
    "CSV and JSON",
    "numbers and rounding",
    "sorting and searching",
    "graphs",
    "regular expressions",
];

#[derive(Clone, Debug)]
pub struct CircadianSettings {
    pub enabled: bool,
    pub idle_after: Duration,
    /// The token limit for all sleeps together in one UTC day.
    pub daily_tokens: Tokens,
    pub self_play: bool,
    pub topics: Vec<String>,
    pub quiet_hours: Option<QuietHours>,
    /// The names of the configured API keys that may use memory.
    pub keys: HashSet<Arc<str>>,
}

impl Default for CircadianSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            idle_after: Duration::from_secs(600),
            daily_tokens: 200_000,
            self_play: false,
            topics: TOPICS.map(Into::into).into(),
            quiet_hours: None,
            keys: HashSet::new(),
        }
    }
}

impl CircadianSettings {
    /// Whether an automatic sleep may run the stages after light sleep, which only indexes new
    /// messages.
    pub(super) fn may_dream(&self, now: DateTime<Utc>) -> bool {
        self.quiet_hours.as_ref().is_none_or(|hours| hours.contains(now))
    }
}

#[derive(Clone, Debug)]
pub struct QuietHours {
    from: Time,
    until: Time,
    zone: TimeZone,
}

impl QuietHours {
    /// `hours` is like `23:00-06:00`.
    pub fn new(hours: &str, timezone: &str) -> Result<Self, String> {
        let time = |text: &str| Time::strptime("%R", text.trim()).ok();
        let (from, until) = hours
            .split_once(['-', '–'])
            .and_then(|(from, until)| time(from).zip(time(until)))
            .filter(|(from, until)| from != until)
            .ok_or("`quiet_hours` must be two different times, like \"23:00-06:00\"")?;
        Ok(Self { from, until, zone: schedules::zone(timezone).map_err(|error| error.message)? })
    }

    fn contains(&self, now: DateTime<Utc>) -> bool {
        let time = schedules::local(now, &self.zone).time();
        if self.from < self.until {
            self.from <= time && time < self.until
        } else {
            self.from <= time || time < self.until
        }
    }
}
