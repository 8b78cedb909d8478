//! Swarms, which answer a task with many model calls.
//!
//! Each job has a `Coordinator`, which runs the job's strategy. The strategy asks for assignments,
//! and a pool of workers that all jobs share carries them out. `strategies/mod.rs` says how to add
//! a strategy.

mod answer;
mod artifacts;
mod assign;
mod assignments;
mod call_ballots;
mod call_vote;
mod check;
mod choice;
mod close_answers;
mod coordinator;
mod counters;
mod default_tools;
mod drafts;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grading;
mod judge;
mod parsing;
mod prompts;
mod remote_workers;
mod reply_stream;
mod reply_text;
mod requirements;
mod result_builder;
mod rulings;
mod state;
mod stop_rule;
mod strategies;
mod tally;
mod team;
mod worker;
mod worker_pool;
mod worker_result;
mod workspaces;

pub use answer::{Likeness, compare_answers, final_answer, same_answer};
pub(crate) use assign::Assign;
pub(crate) use check::{admit_check, answer_instructions, candidate, validate_check};
pub(crate) use coordinator::Coordinator;
pub(crate) use default_tools::default_tools;
pub(crate) use grading::{grade, graded_text};
pub use remote_workers::RemoteWorker;
pub(crate) use remote_workers::{ClaimResult, NO_WORKER, RemoteSlot, WorkerInfo, remote_refusal};
pub(crate) use requirements::{Capabilities, Requirements, pool_for};
pub(crate) use rulings::BatchRulings;
pub use worker_pool::WorkerCounts;
pub(crate) use worker_pool::Workers;
pub(crate) use workspaces::{
    clear_interrupted, release_containers, source_workspace, worker_workspace, workspace_ids,
};
