//! The memory tables. Most functions take the [`OwnerIdRange`] of one owner.

pub mod backlog;
pub mod consolidation_state;
pub mod decay_periods;
pub mod dreams;
pub mod facts;
mod id_range;
pub mod items;
pub mod links;
pub mod origins;
pub mod repeated_code;
pub mod rules;
pub mod skills;
pub mod threads;
pub mod trials;
pub mod vectors;
pub mod words;
pub mod working;

pub use self::id_range::OwnerIdRange;
