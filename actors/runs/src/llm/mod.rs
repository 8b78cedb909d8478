//! Calling models: which node, within what budget, and what to do when one fails.

mod attempts;
mod breaker;
mod call;
mod embed;
mod examples;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod media;
mod models;
mod node;
mod pool;
mod quoting;
mod reader;
mod text_calls;
mod text_forms;
mod thinking;
pub mod tokens;
mod truncation;

pub use breaker::BreakerState;
pub use examples::Examples;
pub use models::{Limits, Models, Route};
pub use node::{Media, NodeCard, NodeSettings, PoolName, TRUNCATION_ADVICE, ToolCalls};
pub use pool::NodeStatus;
