//! Task trees: which task may run, and what its end means for the others. No actors, no storage.

mod edit;
mod links;
mod report;
#[cfg(test)]
mod tests;
mod tree;

pub use edit::{MOST_TASKS, same_title};
pub use tree::{Changes, News, Tree};
