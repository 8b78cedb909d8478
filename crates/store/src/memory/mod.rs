//! The memory tables. Most functions take the [`Space`] of one owner.

pub mod backlog;
pub mod consolidation_state;
pub mod decay_periods;
pub mod dreams;
pub mod facts;
pub mod items;
pub mod links;
pub mod origins;
pub mod procedures;
pub mod rules;
pub mod skills;
mod space;
pub mod threads;
pub mod trials;
pub mod vectors;
pub mod words;
pub mod working;

pub use self::space::Space;
