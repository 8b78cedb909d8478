//! Swarms: a coordinator for each job, and workers that all jobs share.
//!
//! To add a strategy, implement `Strategy` in a file in `strategies/`, and name it in
//! `StrategyName` and `strategies::start`.

mod answer;
mod check;
mod coordinator;
mod crew;
mod desks;
mod equivalence;
mod judge;
mod reading;
mod roster;
mod stop_rule;
mod strategies;
mod tally;
mod wording;
mod worker;
mod worker_pool;

pub use answer::{final_answer, same_answer};
pub(crate) use check::{admit, briefing_for, candidate, trial};
pub(crate) use coordinator::Coordinator;
pub use coordinator::equip;
pub(crate) use desks::clear_interrupted;
pub(crate) use worker::pool_for;
pub use worker_pool::WorkerCounts;
pub(crate) use worker_pool::Workers;
