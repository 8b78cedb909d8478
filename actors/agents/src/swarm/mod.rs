//! Swarms: a coordinator for each job, and workers that all jobs share.
//!
//! To add a strategy, implement `Strategy` in a file in `strategies/`, and name it in
//! `StrategyName` and `strategies::start`.

mod answer;
mod artifacts;
mod check;
mod coordinator;
mod crew;
mod desks;
mod equivalence;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod judge;
mod lending;
mod needs;
mod reading;
mod roster;
mod stop_rule;
mod strategies;
mod tally;
mod wording;
mod worker;
mod worker_pool;

pub use answer::{final_answer, same_answer};
pub(crate) use check::{admit, briefing_for, candidate, check_form};
pub(crate) use coordinator::Coordinator;
pub use coordinator::equip;
pub(crate) use desks::{clear_interrupted, desk, dismiss, holders_of, source};
pub use lending::RemoteWorker;
pub(crate) use lending::{Claimed, Introduction, NO_WORKER, Place, refusal};
pub(crate) use needs::{Abilities, Needs};
pub(crate) use worker::{Assign, pool_for};
pub use worker_pool::WorkerCounts;
pub(crate) use worker_pool::Workers;
