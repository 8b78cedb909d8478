//! What the config says of memory.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::{Tokens, ports::Embedder};

#[derive(Clone)]
pub enum Embedding {
    InProcess(Arc<dyn Embedder>),
    /// The nodes of pool `embedding`.
    Pool,
    Off,
}

#[derive(Clone)]
pub struct MemorySettings {
    pub enabled: bool,
    pub embedding: Embedding,
    /// How long messages gather before facts are extracted from them. `None` is never.
    pub extract_after: Option<Duration>,
    pub recall_tokens: Tokens,
    /// Recall goes before the user's words. A tiny model repeats whatever it read last.
    pub recall_first: bool,
    pub recall_time: Duration,
    /// Below this cosine, a memory is not about the query.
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
