//! Long-term memory: six tiers that each search in their own way, a bus that fuses their results,
//! an indexer that embeds memories and extracts facts in the background, and consolidation during
//! sleep. Other crates use it through [`Memory`].

mod bus;
mod cardinality;
pub mod chunks;
mod context;
mod dates;
mod digest;
pub mod dream;
mod episodes;
mod extraction;
pub mod forgetting;
mod fusion;
mod graph;
mod handle;
mod index;
mod index_batch;
mod indexer;
mod keywords;
mod knowledge;
mod profile;
mod query;
mod rerank;
mod rows;
pub mod secrets;
mod settings;
pub mod skills;
mod terms;
mod tier;
mod timeline;
mod transfer;
mod turn;
mod user_text;
mod validation;
mod vectors;
mod working;

pub use bus::{Degraded, Recalled};
pub use handle::{Memory, MemoryStatus};
pub use indexer::MemoryIndexer;
pub use settings::{Embedding, MemorySettings};
pub use terms::{terms, words};
pub use transfer::Entry;
pub use turn::{ToolCallRecord, Turn, line};
pub use user_text::{own_words, without_recall};
