//! The `[[nodes]]` tables: the model servers, with their limits, prices and modalities.

use ghostswarm_net::{Headers, Secret};
use ghostswarm_protocol::{Api, Modality, Price, Usd};
use ghostswarm_providers::{BaseUrl, Endpoint};
use ghostswarm_runs::llm::{Media, PoolName, ToolCalls};
use serde::Deserialize;

use super::values::{Count, PositiveDuration};

const MAX_TOKENS_PER_CALL: u32 = 100_000_000;

/// A `[[nodes]]` table with its name and endpoint resolved.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub endpoint: Endpoint,
    pub table: NodeTable,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeTable {
    pub name: Option<String>,
    pub pool: PoolName,
    pub url: Option<BaseUrl>,
    pub api: Option<Api>,
    pub model: Option<String>,
    pub key: Option<Secret>,
    pub key_env: Option<String>,
    pub key_header: Option<String>,
    pub headers: Headers,
    pub max_concurrent: Option<Count<100_000>>,
    pub context_tokens: Option<Count<MAX_TOKENS_PER_CALL>>,
    pub max_output_tokens: Option<Count<MAX_TOKENS_PER_CALL>>,
    pub tool_calls: ToolCalls,
    pub timeout: PositiveDuration,
    pub first_token_timeout: PositiveDuration,
    pub extra_body: serde_json::Map<String, serde_json::Value>,
    pub usd_per_million: Option<Price>,
    pub bills_dropped_calls: Option<bool>,
    pub vision: bool,
    pub only: Option<Modality>,
    pub usd_per_minute: Option<Usd>,
    pub usd_per_million_characters: Option<Usd>,
    pub usd_per_image: Option<Usd>,
}

impl Default for NodeTable {
    fn default() -> Self {
        Self {
            name: None,
            pool: PoolName::Main,
            url: None,
            api: None,
            model: None,
            key: None,
            key_env: None,
            key_header: None,
            headers: Headers::default(),
            max_concurrent: None,
            context_tokens: None,
            max_output_tokens: None,
            tool_calls: ToolCalls::Auto,
            timeout: PositiveDuration(Endpoint::TIMEOUT),
            first_token_timeout: PositiveDuration(Endpoint::FIRST_TOKEN_TIMEOUT),
            extra_body: serde_json::Map::new(),
            usd_per_million: None,
            bills_dropped_calls: None,
            vision: false,
            only: None,
            usd_per_minute: None,
            usd_per_million_characters: None,
            usd_per_image: None,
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
        Media {
            accepts_images: self.vision,
            modalities: modalities.collect(),
            hidden_until_used: false,
        }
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
