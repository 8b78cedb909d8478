//! What is remembered for each owner.

pub mod index;
