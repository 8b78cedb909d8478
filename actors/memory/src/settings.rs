//! The settings of memory, as resolved from the config.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::{Tokens, ports::Embedder};

#[derive(Clone)]
pub enum Embedding {
    InProcess(Arc<dyn Embedder>),
    /// The nodes of the pool `embedding` compute the vectors.
    Pool,
    Off,
}

#[derive(Clone)]
pub struct MemorySettings {
    pub enabled: bool,
    pub embedding: Embedding,
    /// How long messages wait before facts are extracted from them. `None` turns extraction off.
    pub extract_after: Option<Duration>,
    pub recall_tokens: Tokens,
    /// Put recalled text before the user's words, because a tiny model repeats whatever it read
    /// last.
    pub recall_first: bool,
    pub recall_time: Duration,
    /// A memory whose cosine to the query is below this value is not considered relevant.
    pub min_similarity: f64,
    /// What the agent learns is a candidate until a person accepts it.
    pub review_skills: bool,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self {
            enabled: true,
            embedding: Embedding::Off,
            extract_after: Some(Duration::from_secs(120)),
            recall_tokens: 1000,
            recall_first: false,
            recall_time: Duration::from_millis(1500),
            min_similarity: 0.3,
            review_skills: false,
        }
    }
}
