//! The table `[memory]`.

use ghostswarm_memory::MemorySettings;
use ghostswarm_runs::llm::PoolName;
use serde::Deserialize;

use super::{
    nodes::Node,
    values::{Count, PositiveDuration},
};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EmbedderName {
    Builtin,
    Pool,
    None,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryTable {
    pub enabled: bool,
    /// The default is the pool `embedding` if it has a node, and otherwise the built-in embedder.
    pub embedder: Option<EmbedderName>,
    pub extract: bool,
    pub extract_after: PositiveDuration,
    pub recall_tokens: Count<100_000>,
    pub recall_time: PositiveDuration,
    pub min_similarity: f64,
    pub review_skills: bool,
}

impl Default for MemoryTable {
    fn default() -> Self {
        let MemorySettings {
            enabled,
            extract_after,
            recall_tokens,
            recall_time,
            min_similarity,
            review_skills,
            ..
        } = MemorySettings::default();
        Self {
            enabled,
            embedder: None,
            extract: extract_after.is_some(),
            extract_after: PositiveDuration(extract_after.unwrap_or_default()),
            recall_tokens: Count(recall_tokens as u32),
            recall_time: PositiveDuration(recall_time),
            min_similarity,
            review_skills,
        }
    }
}

impl MemoryTable {
    pub(super) fn checked(self, nodes: &[Node]) -> Result<Self, String> {
        if !(0.0..=1.0).contains(&self.min_similarity) {
            return Err("`min_similarity` must be from 0 to 1".into());
        }
        if self.embedder == Some(EmbedderName::Pool) && !has_embedding_node(nodes) {
            return Err("`embedder = \"pool\"` needs a node with `pool = \"embedding\"`".into());
        }
        if self.embedder == Some(EmbedderName::Builtin) && !cfg!(feature = "builtin") {
            return Err(
                "this build lacks the `builtin` feature; set `embedder` to \"pool\" or \"none\""
                    .into(),
            );
        }
        Ok(self)
    }

    pub fn embedder(&self, nodes: &[Node]) -> EmbedderName {
        self.embedder.unwrap_or(if has_embedding_node(nodes) {
            EmbedderName::Pool
        } else {
            EmbedderName::Builtin
        })
    }
}

fn has_embedding_node(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| node.table.pool == PoolName::Embedding)
}
