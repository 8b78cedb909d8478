//! The table `[speech]`, and the keys of a node that are about sound and pictures.

use std::time::Duration;

use ghostswarm_protocol::{Modality, Usd};
use ghostswarm_runs::llm::{Media, PoolName};
use serde::Deserialize;

use super::{NodeTable, values::Span};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpeechTable {
    /// A repository on Hugging Face, a folder, or `none`.
    pub whisper: String,
    pub unload_after: Span,
    pub max_duration: Span,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub timeout: Span,
}

impl Default for SpeechTable {
    fn default() -> Self {
        Self {
            whisper: "openai/whisper-base".into(),
            unload_after: Span(Duration::from_secs(5 * 60)),
            max_duration: Span(Duration::from_secs(30 * 60)),
            command: None,
            args: Vec::new(),
            timeout: Span(Duration::from_secs(120)),
        }
    }
}

impl NodeTable {
    pub fn has_modality(&self, modality: Modality) -> bool {
        self.pool == PoolName::of(modality) && self.only.is_none_or(|only| only == modality)
    }

    pub fn media(&self) -> Media {
        let modalities =
            self.prices().into_iter().filter(|(modality, _)| self.has_modality(*modality));
        Media { sees: self.vision, modalities: modalities.collect(), standby: false }
    }

    /// Refuses a key that would do nothing, such as a price that is never charged.
    pub(super) fn check_media(&self) -> Result<(), String> {
        if self.only.is_some_and(|only| self.pool != PoolName::Speech || only == Modality::Image) {
            return Err("`only` is for pool `speech`, and is `transcription` or `speech`".into());
        }
        if self.pool.is_media() && (self.vision || self.usd_per_million.is_some()) {
            return Err("a node of pool `speech` or `image` takes neither `vision` nor `usd_per_million`; its prices are `usd_per_minute`, `usd_per_million_characters` and `usd_per_image`".into());
        }
        let mut prices = self.prices().into_iter();
        match prices.find(|(modality, price)| price.is_some() && !self.has_modality(*modality)) {
            Some((modality, _)) => Err(format!(
                "`{}` is a price for {}, which this node does not serve; see its `pool` and `only`",
                modality.price_key(),
                modality.as_str()
            )),
            None => Ok(()),
        }
    }

    fn prices(&self) -> [(Modality, Option<Usd>); 3] {
        [
            (Modality::Transcription, self.usd_per_minute),
            (Modality::Speech, self.usd_per_million_characters),
            (Modality::Image, self.usd_per_image),
        ]
    }
}
