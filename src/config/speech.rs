//! The table `[speech]`.

use std::time::Duration;

use serde::Deserialize;

use super::values::PositiveDuration;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpeechTable {
    /// A repository on Hugging Face, a folder, or `none`.
    pub whisper: String,
    pub unload_after: PositiveDuration,
    pub max_duration: PositiveDuration,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub timeout: PositiveDuration,
}

impl Default for SpeechTable {
    fn default() -> Self {
        Self {
            whisper: "openai/whisper-base".into(),
            unload_after: PositiveDuration(Duration::from_secs(5 * 60)),
            max_duration: PositiveDuration(Duration::from_secs(30 * 60)),
            command: None,
            args: Vec::new(),
            timeout: PositiveDuration(Duration::from_secs(120)),
        }
    }
}
