//! Runs and what they spend: the budget ledger, the pools of model nodes, and the sandbox pool.
//!
//! This crate knows the logic of no kind of run. It hands each run to a [`run::Launcher`].

pub mod fair;
pub mod llm;
pub mod run;
pub mod run_actor;
pub mod sandbox;
pub mod supervise;
