//! Calling models: which node, within what budget, and what to do when one fails.

mod attempts;
mod breaker;
mod call;
mod embed;
mod models;
mod node;
mod pool;
mod quoting;
mod reader;
mod text_calls;
mod text_forms;
mod thinking;
pub mod tokens;

pub use breaker::BreakerState;
pub use models::{Limits, Models, Route};
pub use node::{NodeCard, NodeSettings, PoolName, TRUNCATION_ADVICE, ToolCalls};
pub use pool::NodeStatus;
