//! The circadian cycle.

mod graduation;
