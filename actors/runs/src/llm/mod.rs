//! Model calls: which node serves them, within what budget, and what happens when one fails.
//!
//! Chat, media and embedding calls each implement `ModelCall`, and all run through the one loop in
//! `dispatch`. That loop takes a slot from a `pool`, reserves budget, and asks `retry` what to do
//! after a failure.

mod arguments;
mod bare_call;
mod breaker;
mod call_block;
mod call_syntax;
mod chat;
mod code_spans;
mod dispatch;
mod embed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod learned;
mod literals;
mod marks;
mod media;
mod models;
mod node;
mod output_limit;
mod pool;
mod quotes;
mod reader;
mod retry;
mod shared_cache;
mod surcharges;
mod text_tools;
mod thinking;
pub mod tokens;
mod tool_call_parser;
mod truncation;

pub use arguments::coerce_arguments;
pub use breaker::BreakerState;
pub use models::{Limits, Models, Route, ServedModel};
pub use node::{Media, NodeSettings, NodeSummary, PoolName, TRUNCATION_ADVICE, ToolCalls};
pub use pool::NodeStatus;
pub use quotes::QuoteDetector;
pub use tool_call_parser::has_tool_call;
