//! Task trees, which decide which task may run and what its end means for the others. This module
//! uses no actors and no storage.

mod edit;
mod links;
mod report;
#[cfg(test)]
mod tests;
mod title;
mod tree;

pub(crate) use title::same_title;
pub use tree::{Changes, TaskEvent, Tree};
