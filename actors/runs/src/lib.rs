//! Runs and what they spend: the budget ledger, the pools of model nodes, and the sandbox pool.
//!
//! This crate knows no kind of run's logic. It hands each run to a [`run::Launcher`].

pub mod fair;
pub mod lifespan;
pub mod llm;
pub mod run;
pub mod sandbox;
pub mod supervise;
