//! Turns the config into memory's settings. A reload reuses the embedder if its model is unchanged.

use ghostswarm_memory::{Embedding, MemorySettings};
use ghostswarm_runs::llm::PoolName;

use crate::config::{Config, EmbedderName};

/// Recall is kept this short for the built-in model, which is slow and answers badly after a long
/// prompt.
const BUILTIN_RECALL_TOKENS: u64 = 150;

#[derive(Default)]
pub struct Embedders {
    #[cfg(feature = "builtin")]
    builtin: Option<(String, Embedding)>,
}

impl Embedders {
    pub fn settings(&mut self, config: &Config) -> MemorySettings {
        let table = &config.memory;
        let can_extract = config
            .nodes
            .iter()
            .any(|node| matches!(node.table.pool, PoolName::Main | PoolName::Background));
        let recall_tokens = u64::from(table.recall_tokens.0);
        MemorySettings {
            enabled: table.enabled,
            embedding: match table.embedder(&config.nodes) {
                EmbedderName::Builtin => self.builtin(config),
                EmbedderName::Pool => Embedding::Pool,
                EmbedderName::None => Embedding::Off,
            },
            extract_after: (table.extract && can_extract).then_some(table.extract_after.0),
            recall_tokens: if config.nodes.is_empty() {
                recall_tokens.min(BUILTIN_RECALL_TOKENS)
            } else {
                recall_tokens
            },
            recall_first: config.nodes.is_empty(),
            recall_time: table.recall_time.0,
            min_similarity: table.min_similarity,
            review_skills: table.review_skills,
        }
    }

    #[cfg(feature = "builtin")]
    fn builtin(&mut self, config: &Config) -> Embedding {
        use ghostswarm_local_models::{BuiltinEmbedder, DEFAULT_EMBEDDER};

        let model = config.builtin.embedder.as_deref().unwrap_or(DEFAULT_EMBEDDER);
        self.builtin.take_if(|(name, _)| name != model);
        let make = || {
            (model.into(), Embedding::InProcess(std::sync::Arc::new(BuiltinEmbedder::new(model))))
        };
        self.builtin.get_or_insert_with(make).1.clone()
    }

    #[cfg(not(feature = "builtin"))]
    fn builtin(&mut self, _: &Config) -> Embedding {
        Embedding::Off
    }
}
