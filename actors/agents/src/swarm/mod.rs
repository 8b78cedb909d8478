//! Swarms, which answer a task with many model calls.
//!
//! Each job has a `Coordinator`, which runs the job's strategy. The strategy asks for assignments,
//! and a pool of workers that all jobs share carries them out. `strategies/mod.rs` says how to add
//! a strategy.

mod answer;
mod artifacts;
mod assign;
mod assignments;
mod check;
mod coordinator;
mod counters;
mod equivalence;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod judge;
mod parsing;
mod prompts;
mod remote_workers;
mod requirements;
mod result_builder;
mod state;
mod stop_rule;
mod strategies;
mod tally;
mod team;
mod worker;
mod worker_pool;
mod worker_result;
mod workspaces;

pub use answer::{final_answer, same_answer};
pub(crate) use assign::Assign;
pub(crate) use check::{
    admit_check as admit, answer_instructions as briefing_for, candidate,
    validate_check as check_form,
};
pub(crate) use coordinator::Coordinator;
pub use coordinator::add_default_tools as equip;
pub use remote_workers::RemoteWorker;
pub(crate) use remote_workers::{
    ClaimResult as Claimed, NO_WORKER, RemoteSlot as Place, WorkerInfo as Introduction,
    remote_refusal as refusal,
};
pub(crate) use requirements::{Capabilities as Abilities, Requirements as Needs, pool_for};
pub use worker_pool::WorkerCounts;
pub(crate) use worker_pool::Workers;
pub(crate) use workspaces::{
    clear_interrupted, dismiss, source_workspace as source, worker_workspace as desk,
    workspace_ids, workspace_ids as holders_of,
};
