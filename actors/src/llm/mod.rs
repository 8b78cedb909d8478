//! Calling models: which node, within what budget, and what to do when one fails.

mod attempts;
mod breaker;
mod call;
mod models;
mod node;
mod pool;
mod thinking;
pub mod tokens;

pub use breaker::BreakerState;
pub use models::{Models, Route};
pub use node::{NodeSettings, PoolName, TRUNCATION_ADVICE};
pub use pool::NodeStatus;
