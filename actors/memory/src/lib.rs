//! Memory: six tiers over SQLite, a bus that fuses what they find, and a journal of what awaits
//! embedding and fact extraction. [`Memory`] is the way in.

mod bus;
mod cardinality;
mod chores;
mod dates;
pub mod dream;
mod episodes;
mod extraction;
pub mod forgetting;
mod fusion;
mod graph;
mod handle;
mod index;
mod journal;
mod keywords;
mod knowledge;
mod means;
pub mod pieces;
mod profile;
mod query;
mod rows;
pub mod secrets;
mod setting;
mod settings;
pub mod skills;
mod terms;
mod tier;
mod timeline;
mod transfer;
mod turn;
mod vectors;
mod working;

pub use bus::{Degraded, Recalled};
use ghostswarm_protocol::MemoryId;
use ghostswarm_store::memory::Space;
pub use handle::{Memory, MemoryStatus};
pub use settings::{Embedding, MemorySettings};
pub use terms::{terms, words};
pub use transfer::Entry;
pub use turn::{ToolCallRecord, line, own_words, without_recall};

/// A run without memory is not given these, and their calls are not remembered as steps.
const TOOLS: [&str; 12] = [
    "recall",
    "remember",
    "forget",
    "update_profile",
    "scratchpad",
    "knowledge_base",
    "learn_skill",
    "list_skills",
    "run_skill",
    "create_skill",
    "dream",
    "self_play",
];

pub fn is_tool(name: &str) -> bool {
    TOOLS.contains(&name)
}

/// Tells a tier to drop from its cache some of an owner's memories, or all.
#[derive(actix::Message)]
#[rtype("()")]
struct Evict {
    space: Space,
    only: Option<Vec<MemoryId>>,
}
