//! The settings for schedules, which a reload of the config may change.

use std::{collections::HashMap, sync::Arc};

#[derive(Clone, Debug, Default)]
pub struct ScheduleSettings {
    /// The maximum number of unfinished schedules that one owner may have.
    pub per_owner: usize,
    /// The names of the configured API keys, each with whether it may use memory.
    pub keys: HashMap<Arc<str>, bool>,
}
