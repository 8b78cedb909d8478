//! The table `[circadian]`.

use ghostswarm_agents::{
    circadian::{CircadianSettings, QuietHours},
    schedules,
};
use ghostswarm_protocol::Tokens;
use serde::Deserialize;

use super::values::PositiveDuration;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CircadianTable {
    enabled: Option<bool>,
    idle_after: Option<PositiveDuration>,
    daily_tokens: Option<Tokens>,
    self_play: Option<bool>,
    topics: Option<Vec<String>>,
    quiet_hours: Option<String>,
    timezone: Option<String>,
}

impl CircadianTable {
    pub fn settings(self) -> Result<CircadianSettings, String> {
        let (defaults, timezone) =
            (CircadianSettings::default(), self.timezone.as_deref().unwrap_or("UTC"));
        schedules::zone(timezone).map_err(|error| error.message)?;
        if self.topics.as_ref().is_some_and(|topics| {
            topics.is_empty() || topics.iter().any(|topic| topic.trim().is_empty())
        }) {
            return Err("`topics` must name a topic, and no empty one".into());
        }
        Ok(CircadianSettings {
            enabled: self.enabled.unwrap_or(defaults.enabled),
            idle_after: self.idle_after.map_or(defaults.idle_after, |duration| duration.0),
            daily_tokens: self.daily_tokens.unwrap_or(defaults.daily_tokens),
            self_play: self.self_play.unwrap_or(defaults.self_play),
            quiet_hours: self
                .quiet_hours
                .map(|hours| QuietHours::new(&hours, timezone))
                .transpose()?,
            topics: self.topics.unwrap_or(defaults.topics),
            keys: defaults.keys,
        })
    }
}
