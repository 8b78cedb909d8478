//! Swarms: a coordinator for each job, and workers that all jobs share.

mod answer;
mod coordinator;
mod desks;
mod tally;
mod vote;
mod worker;
mod worker_pool;

pub use answer::{final_answer, same_answer};
pub(crate) use coordinator::Coordinator;
pub(crate) use desks::clear_interrupted;
pub use worker_pool::WorkerCounts;
pub(crate) use worker_pool::Workers;
